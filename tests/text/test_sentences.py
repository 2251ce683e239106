import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkover import languages
from talkover.text.sentences import SentenceSplitter


def split_phrases(tokens, language="en"):
    splitter = SentenceSplitter(languages.load_language(language))
    return [phrase for token in tokens for phrase in splitter.feed(token)] + splitter.flush()


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Dr. Lee paid $3.50. Then he left.", "en", ["Dr. Lee paid $3.50.", "Then he left."]),
        ("Es sind 22,1 Grad. Schön.", "de", ["Es sind 22,1 Grad.", "Schön."]),
        ("Am 3. Mai. Gut.", "de", ["Am 3. Mai.", "Gut."]),
        ("About 1,000 came. Wow!", "en", ["About 1,000 came.", "Wow!"]),
        ("Ask J. K. Rowling. Or not.", "en", ["Ask J. K. Rowling.", "Or not."]),
        ("Sure, it rains today.", "en", ["Sure,", "it rains today."]),
    ],
)
def test_abbreviations_and_numbers_are_not_split_in_a_character_stream(text, language, expected):
    assert split_phrases(text, language) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Plan\n- **Buy** `milk`\n- _Rest_", "Plan Buy milk Rest"),
        ("Great 🎉👍🏽 news ❤️.", "Great news."),
        ("See https://www.example.com/a?b=1.", "See example dot com."),
        ("See [the guide](https://example.com/a) now.", "See the guide now."),
        ("<think>Hmm. Let me see.</think>Four.", "Four."),
        ("Run:\n```sh\nrm x\n```\nDone.", "Run: Done."),
        ("It is 20°C and 3 * 4 is 12.", "It is 20°C and 3 × 4 is 12."),
    ],
)
def test_markup_is_removed(text, expected):
    assert " ".join(split_phrases(text)) == expected


def test_the_first_clause_is_emitted_before_its_sentence_ends():
    assert SentenceSplitter(languages.load_language("en")).feed("The old red house is on") == [
        "The old red house"
    ]


FRAGMENTS = ["Dr.", "Lee", "3.50", "1,000", "ok.", "Yes!", "and", "a,", "<think>", "</think>", "**"]


@given(st.lists(st.sampled_from([*FRAGMENTS, " ", " ", " ", "\n"]), max_size=40), st.data())
def test_token_boundaries_do_not_change_the_phrases(fragments, data):
    text = "".join(fragments)
    offsets = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    tokens = [text[a:b] for a, b in zip([0, *offsets], [*offsets, len(text)], strict=True)]
    assert split_phrases(tokens) == split_phrases([text])


def test_phrase_length_is_bounded_without_punctuation():
    assert max(len(phrase.split()) for phrase in split_phrases(["Word "] * 1000)) <= 90
