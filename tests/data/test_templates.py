import random
import re
from itertools import product
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automata as am
from automata._core.data.message_masker import MessageMasker
from automata.data.io import templates
from automata.data.io.templates import mask_messages

NAMES = ["".join(letters) for letters in product("klmzpq", "aeiou", "rstvw")]


def read_messages(messages, **options):
    return am.read_data(pd.DataFrame({"message": messages}), **{"templates": True} | options)


def mask_with_regex(message):
    text = re.sub(r"[^ ,:=()]*\d[^ ,:=()]*", "<*>", " ".join(message.split()))
    return re.sub(r"<\*>([ ,:]*<\*>)+", "<*>", text)


@given(st.lists(st.text("xyZ07 \t,=()", max_size=30).map("event {}".format)))
def test_masker_equals_regular_expression(messages):
    masker = MessageMasker()
    codes = mask_messages(masker, messages)
    assert [masker.get_messages()[code] for code in codes] == list(map(mask_with_regex, messages))


@given(st.text("1a/.?- =\n日é<*>", max_size=12), st.integers(1, 400))
def test_masked_message_is_bounded(text, repeat_count):
    masker = MessageMasker()
    assert mask_messages(masker, [text * repeat_count]).tolist() == [0]
    assert len(masker.get_messages()[0].encode()) < 1_500


@pytest.mark.parametrize(
    ("message", "template"),
    [
        ("Served blk_-77 to /10.2.3.4:500.", "Served <*> to <*>."),
        ("deleting 1, 2, 3 in /var/tmp", "deleting <*> in <*>"),
        ("mail for a@example.org at Fri Jun 17 07:07:00", "mail for <*> at <*>"),
        ("GET /orders/17/items?page=2", "GET /orders/<*>/items"),
        ("step1_done", "<*>_done"),
        ("用户123登录失败", "用户<*>登录失败"),
        ("250", "250"),
        ("from ::ffff:1.2.3.4 to fe80::abcd:1", "from <*> to <*>"),
    ],
)
def test_values_are_masked(message, template):
    assert read_messages([message]).word(0) == [template]


@pytest.mark.parametrize(
    ("messages", "template_count"),
    [
        ([f"Invalid user {name} from 10.0.0.1" for name in NAMES[:2]], 1),
        ([f"Accepted password for {name} port 22" for name in NAMES[:3]], 1),
        ([f"login user={name} host={name}x" for name in NAMES[:2]], 1),
        ([f"{name} logged in" for name in NAMES[:20]], 1),
        ([f"{name} sent mail to {name}x" for name in NAMES], 1),
        ([f"VM {state} (event)" for state in ("Paused", "Resumed", "Started", "Stopped")], 4),
        ([f"the user {verb} a file" for verb in ("created", "deleted", "renamed")], 3),
        ([f"changed state from {name.upper()} now" for name in NAMES[:20]], 20),
        ([f"GET /{name}/1" for name in NAMES[:20]], 20),
    ],
)
def test_names_are_merged_but_events_are_not(messages, template_count):
    assert len(read_messages(messages).actions) == template_count


def test_templates_do_not_depend_on_order_and_are_reproduced():
    forms = "Invalid user {} from 1", "closed by {} [preauth]", "job {} done", "user={} by {}"
    rng = random.Random(0)
    messages = [rng.choice(forms).format(*rng.sample([*NAMES[:9], "x1"], 2)) for _ in range(60)]
    data = read_messages(messages)
    assert read_messages(messages[::-1]).word(0) == data.word(0)[::-1]
    assert read_messages(messages[:5], read_options=data.read_options).word(0) == data.word(0)[:5]


@given(
    st.lists(
        st.lists(
            st.sampled_from(["user", "for", "ann", "bo", "'cy'", "<*>", "UP", "."]), max_size=4
        ).map(" ".join)
    )
)
def test_fast_path_does_not_change_templates(messages):
    with patch.object(templates, "_may_merge", return_value=True):
        expected = templates.assign_templates(messages)
    assert templates.assign_templates(messages) == expected
    assert expected[0].keys() == set(messages)


def test_new_message_is_not_forced_into_saved_template():
    old = read_messages(["Invalid user kar here", "Invalid user kas here", "job 17"])
    messages = ["Invalid user zoe here", "Invalid user denied here", "job aborted", "job 5"]
    new = read_messages(messages, read_options=old.read_options)
    assert new.word(0) == ["Invalid user <word> here", *messages[1:3], "job <*>"]
    assert new.read_options.templates[:2] == old.read_options.templates
