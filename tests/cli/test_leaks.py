"""Reports hold no secret from the command line, and messages hold nothing that a terminal would obey."""

import json
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanglab.sources.masking import masked
from support.jobs import cli, write_job

HIDING = [
    "train.py --hf-token {}",
    "train.py --api_key={}",
    "train.py --password {} --lr 0.1",
    "env WANDB_API_KEY={} python train.py",
    "env AWS_SECRET_ACCESS_KEY={} python train.py",
    "train.py +logger.wandb.apiKey={}",
    "train.py --data https://me:{}@example.org/data",
    "train.py --data 'https://example.org/data?sv=1&sig={}&x=1'",
    "train.py --header 'Authorization: Bearer {}'",
    'train.py --settings \'{{"token": "{}", "lr": 1}}\'',
    "sh -c 'HF_TOKEN={} python train.py'",
    "sh -c 'python train.py --token \"{}\" && echo done'",
]


@given(line=st.sampled_from(HIDING), secret=st.from_regex(r"[A-Z0-9][A-Za-z0-9_.+-]{7,40}", fullmatch=True))
def test_a_secret_is_masked_wherever_it_recurs(line, secret):
    record = masked({"command": shlex.split(line.format(secret)), "output": {"out": f"using {secret}!"}})
    assert record == {"command": shlex.split(line.format("***")), "output": {"out": "using ***!"}}
    assert masked(record) == record


@pytest.mark.parametrize(
    "token", ["hf_" + "aB3" * 11, "sk-" + "x1" * 20, "ghp_" + "Z9" * 18, "AKIA" + "Q7" * 8]
)
def test_a_token_is_known_by_its_shape(token):
    assert masked({"command": ["train.py", token]})["command"] == ["train.py", "***"]


@pytest.mark.parametrize(
    "line",
    [
        "train.py --max-tokens 4096 --tokenizer bert-base --monkey patch --bypass yes",
        "train.py --use-auth-token --lr 0.1",
        "hf_trainer_with_a_long_name.py --task sk-learn --url https://example.org/a@b",
    ],
)
def test_other_arguments_stay(line):
    assert masked({"command": line.split()})["command"] == line.split()


def test_a_common_word_is_masked_on_the_command_line_only():
    record = masked({"command": ["--sort-key", "accuracy"], "output": {"out": "accuracy 0.9"}})
    assert record == {"command": ["--sort-key", "***"], "output": {"out": "accuracy 0.9"}}


def test_a_job_that_repeats_its_token_does_not_put_it_in_a_report(tmp_path):
    script = write_job(tmp_path, "print(sys.argv)\nraise ValueError(f'401 for {sys.argv[2]}')\n")
    outputs = ["--json=out.json", "--html=out.html", "--run-folder=run"]
    done = cli("run", "--device=cpu", "--warm", *outputs, script, "--token", "S3cr3tValue", cwd=tmp_path)
    cli("show", "--html=shown.html", "run", cwd=tmp_path)
    assert "S3cr3tValue" in done.stdout  # the job's own output is as it was
    assert "401 for ***" in json.loads((tmp_path / "out.json").read_text())["findings"][0]["message"]
    for file in (*tmp_path.glob("*.html"), tmp_path / "out.json", *tmp_path.glob("run/*/*.json")):
        assert "S3cr3tValue" not in file.read_text()


NAME = "a\x1b]0;title\x07\x9b2J"


@pytest.mark.parametrize(
    "args",
    [
        ["explain", NAME],
        ["run", NAME],
        ["show", NAME],
        ["check", NAME],
        ["class", NAME],
        ["watch", "--", NAME],
        ["watch", "--run-folder", f"/dev/null/{NAME}", "--", sys.executable, "-c", ""],
        ["explain", f"--{NAME}"],
        ["run", "--device", NAME, "job.py"],
        ["list", NAME],
        [NAME],
    ],
    ids=ascii,
)
def test_no_control_code_reaches_the_terminal(args, tmp_path):
    done = cli(*args, cwd=tmp_path)
    assert done.stderr
    assert not {"\x1b", "\x07", "\x9b"} & set(done.stdout + done.stderr)
