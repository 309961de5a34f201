import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fuzz_files import mutated
from benchmarks.fuzz_targets import READERS, is_quiet
from opvm.errors import OpvmError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.parametrize("target", READERS.values(), ids=READERS)
def test_a_damaged_file_gives_a_sound_result_or_our_own_error_quietly(tmp_path, capfd, target):
    path, valid = tmp_path / target.file_name, target.valid()
    for data in valid:
        path.write_bytes(data)
        target.read(path)

    @given(st.sampled_from(range(len(valid))), st.integers(0, 2**32))
    def damage(which, seed):
        path.write_bytes(mutated(valid[which], random.Random(seed), is_text=target.is_text))
        with suppress(OpvmError):
            target.read(path)
        assert is_quiet(path, "".join(capfd.readouterr()).splitlines())

    damage()
