"""Run the Python examples of Markdown pages, each page in one namespace and an empty directory.

A block that needs something from outside, such as a cluster, is fenced as `py` and skipped.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path


def run_examples(page: Path) -> int:
    text = page.read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    namespace = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for block in blocks:
            # Blank lines make a traceback name the line of the page.
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(source, page, "exec"), namespace)
    return len(blocks)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"{name}: {run_examples(Path(name).resolve())} examples ran", flush=True)
