import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from regx import mc
from regx.mc.engine import blocks
from regx.mc.studies import storage
from tests.mc.trials import assert_same, run, sample

REPS = 1000
OPTIONS = {"grid": {"shift": [0.0, 1.0], "n": [4]}, "chunk": 7}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.npz"


@pytest.fixture
def counts(monkeypatch):
    """The sizes of the blocks that are run. Ctrl-C comes when there are `counts.limit` of them."""
    counts, original = type("Counts", (list,), {"limit": None})(), blocks.Engine.blocks

    def counted(*args):
        for block in original(*args):
            if len(counts) == counts.limit:
                raise KeyboardInterrupt
            counts.append(block[0])
            yield block

    monkeypatch.setattr(blocks.Engine, "blocks", counted)
    return counts


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize(("reps", "precision"), [(REPS, None), (10**5, {"mean": 0.012})])
def test_ctrl_c_loses_nothing(path, counts, keep, reps, precision):
    options = OPTIONS | {"keep": keep, "precision": precision}
    counts.limit = 7
    with pytest.raises(KeyboardInterrupt):
        run(reps, checkpoint=path, **options)
    assert sum(outcome.reps for outcome in mc.load(path).outcomes) == sum(counts) > 0
    counts.limit = None
    resumed = run(reps, checkpoint=path, **options)
    assert sum(counts) == sum(outcome.reps for outcome in resumed.outcomes)
    assert_same(resumed, run(reps, **options))
    assert_same(resumed, mc.load(path))


KILLED_WHILE_SAVING = f"""
import os, signal, sys
from regx.mc.studies import storage
from tests.mc.trials import run

saves = iter(range(5))
storage._LEAST_SECONDS = storage._RUN_PER_SAVE = 0
os.fsync = lambda file: next(saves) == 4 and os.kill(os.getpid(), signal.SIGKILL)
run({REPS}, checkpoint=sys.argv[1], **{OPTIONS})
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_process_killed_while_saving_is_resumed_by_another(path):
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, path]
    assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -signal.SIGKILL
    assert 0 < mc.load(path).reps < REPS
    assert sorted(file.suffix for file in path.parent.iterdir()) == [".lock", ".npz", ".partial"]
    assert_same(run(REPS, checkpoint=path, **OPTIONS), run(REPS, **OPTIONS))
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_harms_neither_the_file_nor_the_run(path, monkeypatch):
    def full(file, **members):
        file.write(b"half a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    early = run(300, checkpoint=path, **OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        patch.setattr(storage, "_LEAST_SECONDS", 0)
        with pytest.warns(RuntimeWarning, match="No space left"):
            whole = run(REPS, checkpoint=path, **OPTIONS)
        with pytest.raises(OSError, match="No space left"):
            whole.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(mc.load(path), early)
    assert_same(run(REPS, checkpoint=path, **OPTIONS), whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed=0, not 1"),
        ({"keep": False}, "keep=True, not False"),
        ({"common_random_numbers": True}, "common_random_numbers"),
        ({"grid": {"shift": [0.0, 2.0], "n": [4]}}, "another grid"),
        ({"trial": lambda key, shift, n: sample(key, shift + 1e-15, n)}, "another trial"),
    ],
)
def test_the_checkpoint_of_another_study_is_refused_and_kept(path, change, message):
    run(100, checkpoint=path, **OPTIONS)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        mc.simulate(**{"trial": sample, "reps": 200, "checkpoint": path} | OPTIONS | change)
    assert path.read_bytes() == before


def test_other_data_in_a_closure_make_another_trial(path):
    shifts = np.zeros(4)

    def trial(key):
        return sample(key, shifts)

    mc.simulate(trial, 10, checkpoint=path)
    shifts[3] = 1
    with pytest.raises(ValueError, match="another trial"):
        mc.simulate(trial, 10, checkpoint=path)


def test_another_chunk_and_fewer_reps(path):
    run(500, checkpoint=path, chunk=7)
    assert_same(run(200, checkpoint=path), run(200, chunk=7))
    assert mc.load(path).reps == 500
    np.testing.assert_array_equal(run(900, checkpoint=path).draws["x"], run(900).draws["x"])
    run(500, keep=False).save(path)
    with pytest.raises(ValueError, match="more than reps"):
        run(200, keep=False, checkpoint=path)


def test_a_bad_path_fails_before_any_work(path, counts):
    with pytest.raises(FileNotFoundError):
        run(checkpoint=path / "missing" / "study.npz")
    path.write_text("my thesis")
    with pytest.raises(ValueError, match="not a saved study"):
        run(checkpoint=path)
    assert (path.read_text(), counts) == ("my thesis", [])


@pytest.mark.parametrize("keep", [True, False])
def test_save_and_load(path, keep):
    study = run(100, keep=keep, seed=2**63 + 1, **OPTIONS)
    study.save(path)
    loaded = mc.load(path)
    assert_same(loaded, study)
    assert (loaded.seed, loaded.versions["numpy"]) == (2**63 + 1, np.__version__)
    with pytest.raises(ValueError, match="trial=trial"):
        loaded.extend(1)
    assert_same(mc.load(path, trial=sample).extend(50, chunk=7), study.extend(50, chunk=7))


def test_damaged_pickled_and_later_files_are_refused(path):
    run().save(path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in content, content[:-30], b"":
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            mc.load(path)
    np.savez(path, header=np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        mc.load(path)
    np.savez(path, header=np.frombuffer(json.dumps({"format": 3}).encode(), np.uint8))
    with pytest.raises(ValueError, match="has format 3"):
        mc.load(path)


def test_files_of_format_1_stay_readable():
    """Each holds 3 replicates of {"scaled": scale * [1, 2], "failed": NaN}, for two scenarios."""
    kept, streamed = (
        mc.load(Path(__file__).with_name(f"format1_{n}.npz")) for n in ("draws", "moments")
    )
    assert kept.scenarios == [{"scale": 0.5, "tag": "σ"}, {"scale": 2.0, "tag": "σ"}]
    assert (kept.seed, kept.versions["jax"]) == (7, "0.10.2")
    np.testing.assert_array_equal(kept.at(scale=2).draws["scaled"], [[2, 4]] * 3)
    np.testing.assert_array_equal(streamed.summary()["mean"], [0.5, 1, np.nan, 2, 4, np.nan])
    pd.testing.assert_frame_equal(streamed.summary(), kept.summary())


def test_damage_to_a_shape_or_to_the_directory_is_refused_with_a_remedy(path):
    run().save(path)
    content = path.read_bytes()
    method = content.rindex(b"PK\x01\x02") + 10
    unknown_method = content[:method] + b"\x40" + content[method + 1 :]
    for damaged in content.replace(b"(1000, 4)", b"(1000, 3)"), unknown_method:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged.*Give another path"):
            run(checkpoint=path)


def test_the_partial_files_of_other_studies_are_left_alone(path):
    others = [path.with_name(f"{path.name}.{middle}.partial") for middle in ("1.4567", "1st")]
    for other in others:
        other.touch()
    run(checkpoint=path)
    assert all(other.exists() for other in others)


@pytest.mark.parametrize("kind", ["draws", "moments"])
def test_other_draws_are_kept_apart_also_after_saving_again(path, kind):
    old = mc.load(Path(__file__).with_name(f"format1_{kind}.npz"))
    old.save(path)
    before, again = path.read_bytes(), mc.load(path, trial=lambda key, scale, tag: key)
    assert_same(again, old)
    for call in (
        lambda: again.extend(1),
        lambda: again.at(scale=2).replay(0),
        lambda: run(checkpoint=path),
    ):
        with pytest.raises(ValueError, match="in which a seed gave other draws"):
            call()
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["draws", "moments"])
def test_studies_of_the_first_release_open_whole(kind):
    study = mc.load(Path(__file__).with_name(f"released_{kind}.npz"))
    assert (study.scenarios, study.reps) == ([{"n": 5}, {"n": 12}], 300)
    means = [0.009356658815971645, 0.015428028135201943]
    np.testing.assert_allclose(study.summary()["mean"], means, rtol=1e-13)


def test_a_second_run_on_one_checkpoint_is_refused(path):
    other, link = run(), path.with_name("link.npz")
    link.symlink_to(path)

    def trial(key):
        for intruder in lambda: run(checkpoint=link), lambda: other.save(path):
            with pytest.raises(ValueError, match="in use by another run"):
                intruder()
        return sample(key)

    assert_same(mc.simulate(trial, 1000, checkpoint=path), other)
    assert_same(run(checkpoint=link), other)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_the_permissions(path, mode):
    run(10, checkpoint=path)
    path.chmod(mode)
    run(20, checkpoint=path).save(path)
    assert (path.stat().st_mode & 0o777, mc.load(path).reps) == (mode, 20)


def test_a_trial_with_a_callback_resumes_only_with_the_same_callback(path):
    def calling(function):
        like = jax.ShapeDtypeStruct((), np.float32)
        return lambda key: jax.pure_callback(function, like, np.float32(4))

    mc.simulate(calling(np.sqrt), 1, chunk=1, checkpoint=path)
    assert mc.simulate(calling(np.sqrt), 1, checkpoint=path).draws["value"] == 2
    with pytest.raises(ValueError, match="another trial"):
        mc.simulate(calling(np.square), 1, checkpoint=path)
