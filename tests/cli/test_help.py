"""The list of commands, the headings of long option lists, and the hints for commands that don't exist."""

import pkgutil
import re
import subprocess
import sys

import pytest

import fsl_tui.cli.classify
import fsl_tui.cli.study

MOST_OPTIONS_UNDER_A_HEADING = 15


def sections(result):
    """Return the first word of each entry of a help page, by heading."""
    assert result.exit_code == 0, result.output
    parts = re.findall(r"^(\S.*):\n((?:  .*\n)+)", result.stdout, re.M)
    return {heading: re.findall(r"^  ([^\s,]+)", body, re.M) for heading, body in parts}


def commands(cli, *words):
    listed = sections(cli(*words, "--help"))
    return [name for heading, names in listed.items() if heading.startswith("Commands") for name in names]


def test_commands_are_grouped_by_user_with_the_most_used_first(cli):
    listed = sections(cli("--help"))
    assert [(heading, names[:2]) for heading, names in listed.items()][1:] == [
        ("Commands to sort images with few labels", ["fit", "predict"]),
        ("Commands to run studies", ["demo", "enqueue"]),
        ("Commands to read a study's results", ["heatmap", "table"]),
        ("Commands to steer a study's jobs", ["logs", "cancel"]),
        ("Commands for both", ["data", "parts"]),
    ]


def test_the_list_is_plain_text_with_each_commands_first_sentence_on_one_line(cli):
    text = cli("--help", env={"COLUMNS": "80"}).stdout
    assert text.isascii() and "\x1b" not in text
    for name, summary in re.findall(r"^  (\w+) +(.*)", text.partition("\nCommands")[2], re.M):
        description = " ".join(cli(name, "--help").stdout.split("\n\n")[1].split())
        assert summary.endswith(".") and description.startswith(summary)


def test_every_file_that_is_named_after_a_command_is_listed(cli):
    in_files = {
        module.name
        for package in (fsl_tui.cli, fsl_tui.cli.classify, fsl_tui.cli.study)
        for module in pkgutil.iter_modules(package.__path__)
        if not module.ispkg
        and re.match(
            rf"The `{module.name}` commands?\b",
            pkgutil.resolve_name(f"{package.__name__}.{module.name}").__doc__,
        )
    }
    assert sorted(commands(cli)) == sorted(in_files)


def test_no_list_of_options_is_long(cli):
    pages = [[name, *sub] for name in commands(cli) for sub in [[], *([sub] for sub in commands(cli, name))]]
    too_long = [
        (*words, heading)
        for words in pages
        for heading, options in sections(cli(*words, "--help")).items()
        if len(options) > MOST_OPTIONS_UNDER_A_HEADING
    ]
    assert not too_long


@pytest.mark.parametrize(
    ("command", "heading", "option"),
    [
        ("enqueue", "Options", "--wait"),
        ("enqueue", "Datasets", "--target"),
        ("enqueue", "Training", "--ida"),
        ("recommend", "Training", "--device"),
        ("heatmap", "Filters", "--arch"),
        ("compare", "Filters", "--regime"),
        ("compare", "Arguments", "A"),
        ("study remove", "Filters", "--run"),
    ],
)
def test_an_option_stands_under_its_heading(cli, command, heading, option):
    assert option in sections(cli(*command.split(), "--help"))[heading]


@pytest.mark.parametrize(
    ("word", "wanted"),
    [
        ("train", ["fit", "enqueue"]),
        ("classify", ["fit", "predict", "enqueue"]),
        ("test", ["evaluate", "enqueue", "compare"]),
        ("export", ["model export", "table", "study export", "checkpoint export", "episodes export"]),
    ],
)
def test_a_word_that_is_no_command_names_the_commands_of_both_users(cli, home, word, wanted):
    result = cli(word, "photos", "--out", "mine")
    hints = re.findall(r"  fsl-tui ([a-z]+(?: [a-z]+)?)(.*)", result.stderr)
    assert result.exit_code == 2 and not result.stdout and not home.exists()
    assert [command for command, _ in hints] == wanted
    for command, rest in hints:
        page = cli(*command.split(), "--help").stdout
        assert all(f"  {flag} " in page for flag in re.findall(r"--[a-z-]+", rest))


def test_a_misspelt_command_still_gets_the_nearest_name(cli):
    result = cli("heatmp")
    assert result.exit_code == 2 and "Did you mean 'heatmap'?" in result.stderr


def test_the_list_of_commands_and_what_they_share_import_no_wing_and_no_database():
    script = (
        "import sys, fsl_tui.cli.progress; fsl_tui.cli.app(['--help'], standalone_mode=False); "
        "print(*sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"fsl_tui.study", "fsl_tui.classify", "sqlalchemy", "torch"} & set(printed.split())
