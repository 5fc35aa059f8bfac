import warnings
from typing import Any

from dtensor_fixes.patching.effects import note_effect


def leave_out_absent_keys(output_files_data: dict[str, Any]) -> None:
    for output_file_data in output_files_data.values():
        _drop_unsaved_tensors(output_file_data.fqn_data)


def _drop_unsaved_tensors(data_by_fqn: dict[str, Any]) -> None:
    # The dtype is filled in from the input files.
    absent = [fqn for fqn, data in data_by_fqn.items() if not data.dtype_str]
    if absent:
        note_effect("consolidated-absent-keys", "checkpoint", f"{len(absent)} names are left out")
        warnings.warn(f"fqn_to_index_mapping names {absent}, which were not saved and are left out.", stacklevel=2)
    for fqn in absent:
        del data_by_fqn[fqn]
