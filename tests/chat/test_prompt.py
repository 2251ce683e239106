from talkover.chat.prompt import fit_to_context


def test_a_long_call_keeps_the_system_prompt_and_the_newest_turns():
    dialogue = [{"role": ("user", "assistant")[n % 2], "content": f"{n:10}"} for n in range(999)]
    system = {"role": "system", "content": "Be brief."}
    fitted = fit_to_context([system, *dialogue], 300, len)
    assert (fitted[0], fitted[1]["role"], fitted[-1]) == (system, "user", dialogue[-1])
    assert 200 < sum(len(message["content"]) for message in fitted) <= 300


def test_one_turn_longer_than_the_context_keeps_its_end():
    (message,) = fit_to_context([{"role": "user", "content": "a" * 5000 + " Why?"}], 100, len)
    assert message["content"].endswith("Why?")
    assert len(message["content"]) <= 100
