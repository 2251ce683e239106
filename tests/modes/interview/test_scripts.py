import json
import re
import textwrap
from pathlib import Path

import pytest

from talkover.chat.prompt import Say
from talkover.engines.protocols import LLM
from talkover.errors import InvalidInputError
from talkover.modes.interview.postings import generate_script, reword_questions
from talkover.modes.interview.script_file import read_script

POSTINGS = sorted((Path(__file__).parent / "postings").iterdir())
SCRIPT_YAML = (
    "title: 1.10\nquestions:\n  - No\n  - text: Why?\n    goal: Reasons\n    max_follow_ups: 0\n"
)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + SCRIPT_YAML.replace("\n", "\r\n\r\n"),
        "# A title\n---\n"
        + SCRIPT_YAML.replace("title", "Title").replace("max_follow_ups", "Max follow-ups"),
        json.dumps(
            {
                "TITLE": "1.10",
                "questions": ["No", {"text": "Why?", "goal": "Reasons", "max_follow_ups": 0}],
            },
            indent="\t",
        ),
    ],
)
def test_script_is_independent_of_format_bom_and_field_case(content):
    script = read_script(content.encode())
    assert script == read_script(SCRIPT_YAML.encode())
    assert (script.title, script.questions[0].text) == ("1.10", "No")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (SCRIPT_YAML.replace("0\n", "99\n"), "questions.1.max_follow_ups"),
        (SCRIPT_YAML.replace("goal", "gaol"), "Line 5 has `gaol`"),
        (SCRIPT_YAML.replace("Why?", "Tell me: why?"), "Line 4"),
        (SCRIPT_YAML + "questions: [More]", "`questions` is given twice"),
        ('{"title": "A",\n"questions": [,]}', "Line 2"),
        (SCRIPT_YAML.replace("  - No", "\t- No"), "Use spaces"),
        ("title: A\nquestions: []", "questions"),
        ("", "`title` and `questions`"),
        ("[" * 100_000, "cannot be read"),
        ("a: &a [*a]", "nested"),
        (f"a: &a {'x' * 50_000}\n? [{'*a,' * 19_000}]\n: b", "repeated"),
        (f"a: &a {'x' * 50_000}\n? [{'*a,' * 1000}]\n: b", "repeated"),
        ("? [a, b]\n: c", "Line 1 has a list"),
        (
            "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(f"k{n}: [{'*a,' * 999}]\n" for n in range(9)),
            "repeated",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_script_error_names_field_or_line(content, expected_message):
    with pytest.raises(InvalidInputError, match=re.escape(expected_message)):
        read_script(content.encode())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("lines", "line_number"),
    [
        ("  - What is your #1 problem?", 3),
        ("  - What is the # of seats?", 3),
        ("  - Think back. #1 problem?", 3),
        ("  - What is your\n    #1 problem?", 4),
        ("  - One?\nintro: #1 fans only", 4),
        ("  - One?\n   - Two?", 4),
        ("  - One?\n\n   -Two?", 5),
        ("  - text: One?\n     - Two?", 4),
        ('  - "One?\n  - Two?"', 4),
        ("  - One?\nintro: >\n  Hello.\n  outro: Bye.", 6),
        ("  - &more of what?", 3),
        ("  - !important Why?", 3),
        ("  - !!important Why?", 3),
        ("  - ! Why?", 3),
        ("  - *Why* is that?", 3),
        ("  - Q: Why?", 3),
        ("  - Finish this sentence:", 3),
        ("  - {name}", 3),
        ("  - {name}, why?", 3),
        ("  - [Optional] Why?", 3),
        ("  - {text: Say what, and why}", 3),
        ("  [Say what you bought, and why.]", 3),
        ("  [Well, go on.]", 3),
    ],
)
def test_yaml_that_would_alter_text_is_rejected_with_line_number(lines, line_number, newline):
    with pytest.raises(InvalidInputError, match=f"^Line {line_number} "):
        read_script(f"title: A\nquestions:\n{lines}\n".replace("\n", newline).encode())


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('  - "What is your #1 problem?" #quoted', ["What is your #1 problem?"]),
        ("  - Why C# & not F#? # a comment", ["Why C# & not F#?"]),
        ("  - Tell me more  # a comment\n  #- Two?\n  # - Three?", ["Tell me more"]),
        ("  - text: Go on\n    #goal: None\n    max_follow_ups: 2 #two", ["Go on"]),
        (
            "  - A question that\n    wraps at\n    -5 degrees?",
            ["A question that wraps at -5 degrees?"],
        ),
        ("  - |\n    Pick #1:\n    - tea\n    - milk", ["Pick #1: - tea - milk"]),
        ("  - &why Why?\n  - *why\n  - !!str 1", ["Why?", "Why?", "1"]),
        (
            "  [Name, Age, 'One, two?', Go on., Stop.]",
            ["Name", "Age", "One, two?", "Go on.", "Stop."],
        ),
    ],
)
def test_unambiguous_yaml_is_parsed_without_loss(lines, expected):
    script = read_script(f"title: A\nquestions: # a comment\n{lines}\n".encode())
    assert [question.text for question in script.questions] == expected


def test_documented_script_is_parsed_without_its_comments():
    page = (Path(__file__).parents[3] / "docs/interviews.md").read_text("utf-8")
    script = read_script(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1].encode())
    assert (script.intro, script.thinking_seconds) == ("Thanks for joining.", 15)


BOILERPLATE_PATTERN = (
    "happy children|paid classes|dental|friendly team|equal opp|lift 50|birthday|your career|"
    "free meals|CV|assigned"
)
LAYOUTS = {
    "original": lambda text: text,
    "single line": lambda text: " ".join(text.split()),
    "wrapped": lambda text: "\r\n".join(textwrap.fill(line, 60) for line in text.splitlines()),
    "numbered": lambda text: text.replace("•", "1)"),
    "without bullets": lambda text: text.replace("• ", ""),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("posting", POSTINGS, ids=lambda path: path.stem)
def test_questions_quote_posting_and_exclude_boilerplate(posting, layout):
    text = LAYOUTS[layout](posting.read_text("utf-8"))
    questions = generate_script(text).questions
    assert 5 <= len({question.text for question in questions}) == len(questions) <= 10
    assert len({question.goal for question in questions}) == 2
    for question in questions:
        assert question.requirement in " ".join(text.split())
        assert not re.search(BOILERPLATE_PATTERN, question.requirement + question.text)


def test_questions_are_grammatical():
    question_text = " ".join(
        q.text for path in POSTINGS for q in generate_script(path.read_text("utf-8")).questions
    )
    assert (
        "you would administer medications and monitor patients for side effects." in question_text
    )
    assert "a time you had to stay calm under pressure." in question_text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Hello, how are you?",
        "Pancakes\n- Mix the flour and eggs\n- Cook for two minutes a side\n- Serve with lemon",
        "It rained all week. We stayed in, and my job was to keep the fire going.",
        "word " * 10_000,
        "pass," * 10_000,
    ],
    ids=lambda text: text[:10],
)
def test_text_that_is_not_a_posting_is_rejected(text):
    with pytest.raises(InvalidInputError, match="job posting"):
        generate_script(text)


@pytest.mark.parametrize("extra_count", [0, 1])
async def test_llm_rewords_questions_but_not_requirements(extra_count):
    script = generate_script(POSTINGS[0].read_text("utf-8"))
    texts = [f"How did you handle case {n}?" for n in range(len(script.questions) + extra_count)]

    class RewordingLLM(LLM):
        async def generate(self, prompt):
            yield Say(json.dumps({"questions": texts}))

    result = await reword_questions(script, RewordingLLM())
    assert [q.requirement for q in result.questions] == [q.requirement for q in script.questions]
    assert result == script if extra_count else [q.text for q in result.questions] == texts
