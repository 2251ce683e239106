import aiohttp
import pytest

from talkover.loadtest.caller import open_call
from tests.protocols.telephone import AUTH_TOKEN, WEBHOOK_FORM, Telephone, create_signature_header
from tests.support import create_fixed_agent, wait_until


async def stop_and_get_record(api, phone):
    phone.queue_message({"event": "stop"})

    async def list_ended():
        return [
            c for c in (await api("GET", "/api/conversations"))["conversations"] if c["ended_at"]
        ]

    return await api("GET", f"/api/conversations/{(await wait_until(list_ended))[0]['id']}")


async def wait_for_reply_end(phone, since=0):
    await phone.wait_until(
        lambda: phone.find_first_sound(since) and phone.get_silence_duration() > 0.8, 40
    )


@pytest.mark.exclusive
async def test_an_interview_by_telephone_on_the_local_engines(serve, client, synthesize_speech):
    api = client(await serve(engines="local", twilio_auth_token=AUTH_TOKEN))
    script = {
        "title": "Tea",
        "intro": "Hi.",
        "max_follow_ups": 0,
        "questions": ["Why?", "How many?"],
    }
    id = (await api("POST", "/api/scripts", script))["id"]
    async with open_call(api.url, caller_class=Telephone, script_id=id) as phone:
        assert "recorded" in phone.twiml.find("Say").text
        await wait_for_reply_end(phone)
        await wait_for_reply_end(
            phone, await phone.say(synthesize_speech("I like green tea in the morning."))
        )
        phone.press_keys("12#")
        await phone.wait_until(lambda: not phone.connected)
        record = await stop_and_get_record(api, phone)
    caller_texts = [m["text"] for m in record["messages"] if m["speaker"] == "user"]
    assert "green tea" in caller_texts[0].lower() and caller_texts[1] == "12"
    assert record["actions"][-1]["action"] == "end_interview" and record["recorded"]


async def test_barge_in_clears_queued_audio_and_truncates_the_message_at_the_last_mark(
    serve, client, synthesize_speech
):
    counting = " ".join(f"w{n:02}" for n in range(1, 41)) + "."  # word times follow word lengths
    api = client(await serve(create_fixed_agent(counting), twilio_auth_token=AUTH_TOKEN))
    async with open_call(api.url, caller_class=Telephone) as phone:
        await wait_for_reply_end(phone)
        phone.delay_s, initial_frame_count = 2, len(phone.sounds)
        phone.press_keys("1#")
        await phone.wait_until(lambda: len(phone.sounds) > initial_frame_count + 60)
        started_at = await phone.say(synthesize_speech("Please stop counting now."))
        heard_words = (len(phone.sounds) - initial_frame_count) * 20 / 300
        record = await stop_and_get_record(api, phone)
    assert (
        phone.clear_count and phone.measure_silence_time(started_at) < 1
    )  # two seconds were queued
    greeting, _, reply, *_ = record["messages"]
    assert greeting["text"] == "Hello! How can I help?" and reply["interrupted"]
    assert len(reply["text"].split()) == pytest.approx(heard_words, abs=1.1)


async def test_a_bad_signature_or_a_used_ticket_is_refused(serve, client):
    api, path = client(await serve(twilio_auth_token=AUTH_TOKEN)), "/api/twilio/voice"
    stream = api.url.replace("http", "ws") + "/api/twilio/stream"
    for headers in (
        {},
        create_signature_header(api.url + path, WEBHOOK_FORM, "other"),
        create_signature_header(f"{api.url}{path}?mode=panel", WEBHOOK_FORM),
        create_signature_header(api.url + path),
    ):
        assert await api("POST", path, data=WEBHOOK_FORM, headers=headers) == (401, "bad_signature")
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await api.http.ws_connect("/api/twilio/stream", headers=headers)
    async with open_call(api.url, caller_class=Telephone) as phone:
        await phone.wait_until(lambda: phone.sounds)
        async with api.http.ws_connect(
            "/api/twilio/stream", headers=create_signature_header(stream)
        ) as replay:
            await replay.send_json(phone.start)
            assert (await replay.receive()).type == aiohttp.WSMsgType.CLOSE


@pytest.mark.parametrize("token", [None, AUTH_TOKEN])
async def test_the_signature_is_checked_before_anything_else(serve, client, token):
    api, path = client(await serve(twilio_auth_token=token)), "/api/twilio/voice?mode=unknown"
    expected = 401, "bad_signature" if token else "no_twilio"
    assert await api("POST", path, data=WEBHOOK_FORM) == expected
    assert await api("POST", path, data=b"x" * 100_000) == expected
    assert await api("GET", "/api/twilio/stream") == expected
    response = await api(
        "POST",
        path,
        data=WEBHOOK_FORM,
        headers=create_signature_header(api.url + path, WEBHOOK_FORM),
    )
    assert response == ((400, "bad_request") if token else expected)


async def test_a_full_server_rejects_as_busy(serve, client):
    api = client(await serve(twilio_auth_token=AUTH_TOKEN, max_calls=1))
    headers = create_signature_header(f"{api.url}/api/twilio/voice", WEBHOOK_FORM)
    async with open_call(api.url):
        assert b'<Reject reason="busy"' in await api(
            "POST", "/api/twilio/voice", data=WEBHOOK_FORM, headers=headers
        )


async def test_the_webhook_query_selects_a_panel(serve, client):
    api = client(await serve(twilio_auth_token=AUTH_TOKEN))
    cast = (await api("GET", "/api/casts"))[0]
    async with open_call(
        api.url, caller_class=Telephone, agent_ids=",".join(cast["agent_ids"]), topic="A & b"
    ) as phone:
        await phone.wait_until(lambda: phone.sounds)
        record = await stop_and_get_record(api, phone)
    assert (record["mode"], record["topic"], len(record["agents"])) == ("panel", "A & b", 3)
