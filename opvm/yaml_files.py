"""YAML files, checked against a model, with errors that name the line or the key."""

from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from opvm.errors import BadFileError

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 16 << 20
MAX_DEPTH = 32
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise BadFileError(path, f"it is larger than {MAX_BYTES >> 20} MiB", "Check that it is the right file")
    return parse_yaml(path.read_bytes(), path)


def parse_yaml(data: bytes, path: Path) -> Any:
    try:
        _refuse_blow_ups(data, path)
        return yaml.load(data, _LOADER)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise BadFileError(path, f"it is not valid YAML ({cause})", "Correct it, and save it as UTF-8") from error


def validated(model: type[Model], content: Any, path: Path) -> Model:
    try:
        return model.model_validate({} if content is None else content)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc'])) or 'the file'}: {fault['msg']}" for fault in error.errors()[:5]]
        raise BadFileError(path, "; ".join(faults), f"The keys are {', '.join(model.model_fields)}") from error


def to_yaml(content: Any) -> str:
    dumper = type("Dumper", (_DUMPER,), {"ignore_aliases": lambda *_: True})
    return yaml.dump(content, Dumper=dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _refuse_blow_ups(data: bytes, path: Path) -> None:
    """Deep nesting overflows the loader's stack, and aliases of aliases multiply without bound."""
    depth = aliases = 0
    for event in yaml.parse(data, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_DEPTH or aliases > MAX_DEPTH:
            cause = f"it has more than {MAX_DEPTH} levels of nesting, or as many aliases"
            raise BadFileError(path, cause, "Check that it is the right file")
