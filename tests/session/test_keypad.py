import numpy as np
import pytest

from talkover import Assistant, Say, ToolCall
from talkover.audio import codecs
from talkover.audio.dtmf import COLUMN_HZ, ROW_HZ, DtmfFilter
from talkover.audio.frames import IN_RATE, to_pcm
from talkover.testing import Rehearsal, ScriptedLLM
from tests.support import create_fixed_agent, create_tone

PIN, MASK = "4719", "[keypad entry 1, 4 keys]"


def get_user_texts(call):
    return [message.text for message in call.messages if message.speaker == "user"]


def get_captions(call):
    return [event["text"] for event in call.events if event["type"] == "transcript:update"]


def test_a_tool_gets_the_keys_and_the_model_and_the_record_get_the_mask():
    received = []

    def check(pin: int) -> str:
        received.append(pin)
        return f"The PIN {pin} is right."

    llm = ScriptedLLM([ToolCall("check", {"pin": MASK}), "Thank you."])
    with Rehearsal(llm=llm, tools=[check]) as call:
        call.press_keys(f"{PIN}#")
        call.listen()
    assert received == [int(PIN)] and get_user_texts(call) == [MASK]
    assert call.tool_calls[0].result == f"The PIN {MASK} is right."
    assert PIN not in repr([llm.prompts, call.tool_calls, call.messages, get_captions(call)])


@pytest.mark.parametrize("echo", [PIN, "4 7 1 9", "4 - 7 - 1 - 9", "Four, seven, one, nine"])
def test_an_agent_reads_the_keys_and_cannot_leak_them(echo, caplog):
    def check(pin: int):
        raise ValueError(f"Unknown PIN {pin}")

    async def agent(turn):
        assert turn.keys == PIN and PIN not in repr(turn)
        if turn.results:
            raise ValueError(f"Rejected {turn.keys}")
        for character in f"You entered {echo}. That is 1 try.":
            yield Say(character)
        yield ToolCall("check", {"pin": int(turn.keys)})

    with Rehearsal(agent, tools=[check]) as call:
        call.press_keys(f"{PIN}#")
        call.listen()
    assert call.transcript[1] == "Assistant: You entered keypad entry 1, 4 keys. That is 1 try."
    assert call.tool_calls[0].arguments == {"pin": MASK}
    assert f"Unknown PIN {MASK}" in caplog.text and f"Rejected {MASK}" in caplog.text
    assert PIN not in caplog.text


def test_menu_choices_stay_plain_and_separate():
    with Rehearsal(create_fixed_agent("Next menu.")) as call:
        for keys in ("1", "2", "10#", "3"):
            call.press_keys(keys)
            call.listen()
    assert get_user_texts(call) == ["1", "2", "10", "3"]


def test_plain_digits_turns_masking_off():
    llm = ScriptedLLM()
    with Rehearsal(Assistant(plain_digits=True), llm=llm) as call:
        call.press_keys(PIN)
        call.listen()
    assert get_user_texts(call) == [PIN] and llm.prompts[-1][-1]["content"] == PIN


@pytest.mark.parametrize(
    ("prompt", "interval_s"), [("Go ahead.", 1.5), ("Go ahead.", 3.5), ("Enter your PIN.", 8)]
)
def test_a_slowly_typed_pin_is_one_entry(prompt, interval_s):
    with Rehearsal(create_fixed_agent(prompt)) as call:
        call.type("Hello.")
        call.listen()
        call.press_keys(PIN, interval_s)
        call.listen()
    assert get_user_texts(call) == ["Hello.", MASK]
    assert not set(get_captions(call)) & set(PIN)


def test_keys_after_the_timeout_continue_an_entry_that_was_not_answered():
    entries = []

    async def agent(turn):
        entries.append(turn.keys)
        yield Say("I am afraid that I do not know what that is supposed to mean.")

    with Rehearsal(agent) as call:
        call.press_keys(PIN, 5)
        call.listen()
    (text,) = get_user_texts(call)
    assert text.endswith("4 keys]") and entries[-1] == PIN


@pytest.mark.parametrize(("keys", "expected"), [(PIN, MASK), ("5", "5")])
def test_keys_just_before_hanging_up_are_stored(keys, expected):
    with Rehearsal() as call:
        call.press_keys(keys)
    assert get_user_texts(call) == [expected]


def transcode_to_telephone(samples):
    payload = codecs.AudioEncoder(IN_RATE, "audio/pcmu").feed(to_pcm(samples))
    return codecs.AudioDecoder("audio/pcmu", IN_RATE).feed(payload)


@pytest.mark.parametrize("row_hz", ROW_HZ)
@pytest.mark.parametrize("column_hz", COLUMN_HZ)
def test_in_band_tones_are_muted(row_hz, column_hz):
    pair = (
        create_tone(0.06, IN_RATE, row_hz * 1.015)
        + create_tone(0.06, IN_RATE, column_hz * 0.985) / 2
    )
    pcm = transcode_to_telephone(np.pad(pair, (1000 + row_hz, 4000)))
    output = np.frombuffer(DtmfFilter().filter_audio(pcm), "<i2")
    assert len(output) > 4000 and np.abs(output).max() < 100


def test_speech_is_not_muted(synthesize_speech):
    pcm = transcode_to_telephone(
        synthesize_speech("Oh no, I always forget my number. Are you all awake?")
    )
    dtmf_filter = DtmfFilter()
    output = dtmf_filter.filter_audio(pcm) + dtmf_filter.flush()
    assert pcm.startswith(output) and len(output) > 0.99 * len(pcm)
