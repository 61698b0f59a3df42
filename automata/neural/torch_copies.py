"""Copying of PyTorch modules, and the test of whether their weights determine their outputs."""

from copy import deepcopy
from typing import Any

from automata.runtime.errors import AutomataError
from automata.runtime.optional import import_optional


def is_reproducible(torch: Any, module: Any) -> bool:
    """Return whether a module has at least single precision, and no user code in its forward pass.

    Comparing outputs cannot establish this, since a hook may act only on rare inputs.
    """
    if not isinstance(module, torch.nn.Module):
        return True
    nn, registry = torch.nn, torch.nn.modules.module
    if registry._global_forward_hooks or registry._global_forward_pre_hooks:
        return False
    if isinstance(module, nn.RNNBase):
        forward = type(module).forward
        if all(forward is not base.forward for base in (nn.RNN, nn.GRU, nn.LSTM)):
            return False
    for submodule in module.modules():
        hooks = submodule._forward_pre_hooks.values()
        if (
            submodule._forward_hooks
            or "forward" in vars(submodule)
            or not all(map(_is_weight_hook, hooks))
        ):
            return False
    return set(_list_dtypes(torch, module)) <= {torch.float32, torch.float64}


def copy_module(torch: Any, module: Any, to_double: bool = False) -> Any:
    """Return a copy on the CPU in eval mode; any value other than a module is returned unchanged.

    With `to_double`, pruned and parametrized weights are first computed in their own precision.
    """
    if not isinstance(module, torch.nn.Module):
        return module
    # deepcopy rejects the non-leaf tensors that pruning and parametrizations cache.
    memo = {
        id(tensor): tensor.detach().clone()
        for submodule in module.modules()
        for value in (*vars(submodule).values(), *submodule.buffers(recurse=False))
        for tensor in (value if isinstance(value, list | tuple) else [value])
        if isinstance(tensor, torch.Tensor) and not tensor.is_leaf
    }
    try:
        copy = deepcopy(module, memo).cpu().eval()
    except (RuntimeError, TypeError) as error:
        raise AutomataError(f"cannot copy the {type(module).__name__} module: {error}") from None
    if not to_double:
        return copy
    for submodule in list(copy.modules()):
        for key, hook in list(submodule._forward_pre_hooks.items()):
            if _is_weight_hook(hook):
                hook(submodule, ())
                del submodule._forward_pre_hooks[key]
        for name, value in list(vars(submodule).items()):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                setattr(submodule, name, value.double())
        # remove_parametrizations would change the class, which the original module shares.
        for parametrization in getattr(submodule, "parametrizations", {}).values():
            weight = parametrization().double()
            parametrization.forward = lambda weight=weight: weight
    return copy.double()


def get_dtype(torch: Any, module: Any, default: Any = None) -> Any:
    """Return the floating-point type of a module's weights, or `default` if it has none."""
    return next(iter(_list_dtypes(torch, module)), default)


def _list_dtypes(torch: Any, module: Any) -> list[Any]:
    if not isinstance(module, torch.nn.Module):
        return []
    tensors = *module.parameters(), *module.buffers()
    return [tensor.dtype for tensor in tensors if tensor.is_floating_point()]


def get_module_type(nn: Any, module: Any) -> Any:
    """Return the type of `module`, without the subclass that a parametrization adds."""
    return nn.utils.parametrize.type_before_parametrizations(module)


def _is_weight_hook(hook: Any) -> bool:
    """Return whether a forward pre-hook is one of PyTorch's that only recompute a weight."""
    classes = {
        "prune": "BasePruningMethod",
        "weight_norm": "WeightNorm",
        "spectral_norm": "SpectralNorm",
    }
    return any(
        isinstance(
            hook, getattr(import_optional(f"torch.nn.utils.{key}", "PyTorch networks"), name)
        )
        for key, name in classes.items()
    )
