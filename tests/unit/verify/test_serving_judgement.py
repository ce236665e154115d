"""The serving stage's limits, its vote on speed, its prompts and its turn, with no server and no clock."""

import json
import math
import random
import threading
from types import SimpleNamespace

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Unavailable
from imagegate.verify import turns
from imagegate.verify.checks.files.settings import FilesStage
from imagegate.verify.checks.serving import answers, speed
from imagegate.verify.checks.serving.agreement import compare_answers, limit_for
from imagegate.verify.checks.serving.probes.replies import Position, Reply
from imagegate.verify.checks.serving.probes.timing import Round
from imagegate.verify.checks.serving.probes.transcript import Exchange, Transcript
from imagegate.verify.checks.serving.prompts import own_prompts
from imagegate.verify.checks.serving.settings import ServingStage
from imagegate.verify.checks.serving.verdict import Observed, judge_beside
from imagegate.verify.evidence import Against, missed_speed


def reply(prompt, step=0.0, noise=0.0, seed=0, choose=0):
    """One model's answer, from logits that get this much noise and are then rounded to `step`."""
    model, server, positions = random.Random(prompt), random.Random(f"{prompt} {seed}"), []
    for _ in range(16):
        logits = {f"t{n}": 24 - 2 * n + model.random() + server.gauss(0, noise) for n in range(8)}
        logits = {name: step * round(logit / step) if step else logit for name, logit in logits.items()}
        total = math.log(sum(map(math.exp, logits.values())))
        best = sorted(logits, key=logits.get, reverse=True)[:5]
        positions.append(Position(best[choose], {name: logits[name] - total for name in best}))
    return Reply(200, text=" ".join(p.token for p in positions), finish="length", positions=positions)


def transcript(**server):
    return Transcript(exchanges=[Exchange("chat", f"p{n}", reply(f"p{n}", **server)) for n in range(12)])


def differs(ours, theirs, limit=None):
    return compare_answers(ours, theirs, "stable", limit).problems


@pytest.mark.parametrize(("step", "limit"), [(0, 0.04), (1 / 64, 0.04), (1 / 8, 1 / 8), (1 / 4, 1 / 4)])
def test_the_limit_follows_the_step_of_the_logits(step, limit):
    assert limit_for(transcript(step=step).exchanges)[0] == pytest.approx(limit, rel=0.1)


def test_a_change_that_is_rounding_in_bfloat16_is_a_fault_in_float32():
    assert not differs(transcript(step=1 / 8, noise=0.07), transcript(step=1 / 8))
    assert differs(transcript(noise=0.07), transcript())
    assert differs(transcript(step=1 / 8, noise=0.2), transcript(step=1 / 8))
    assert not differs(transcript(noise=0.07), transcript(), limit=0.1)


def test_only_the_compared_server_can_raise_the_limit():
    def noisy(noise):
        found = transcript(noise=noise, seed=1)
        for each in found.exchanges:
            each.at_once = reply(each.prompt, noise=noise, seed=2)
        return found

    assert not differs(transcript(noise=0.07), noisy(0.07))
    assert differs(noisy(0.07), transcript())
    assert differs(transcript(step=1 / 2), transcript())
    assert limit_for(noisy(1).exchanges)[0] == 0.3


def test_requests_that_took_the_same_path_again_do_not_hide_the_noise():
    found = transcript()
    for number, each in enumerate(found.exchanges):
        each.at_once = reply(each.prompt, noise=0.07 if number < 3 else 0)
    assert limit_for(found.exchanges)[0] > 0.1
    del found.exchanges[:2]
    assert limit_for(found.exchanges)[0] == 0.04


def test_reading_its_own_answer_shows_a_server_s_noise():
    found = transcript()
    for each in found.exchanges:
        again = reply(each.prompt, noise=0.07)
        each.reply.prompt_tokens, each.resumed = (
            10,
            Reply(200, positions=again.positions[6:], prompt_tokens=16),
        )
    assert limit_for(found.exchanges) == (pytest.approx(0.14, rel=0.2), "twice its difference from itself")


def test_another_choice_from_the_same_probabilities_differs():
    assert differs(transcript(choose=1), transcript())


def test_one_wrong_answer_among_many_differs():
    ours = transcript()
    ours.exchanges[3].reply = reply("p3", noise=0.2)
    assert "in one prompt" in differs(ours, transcript())[0]


def test_the_same_tokens_must_make_the_same_text_and_end_in_the_same_place():
    spaceless, ended = transcript(), transcript()
    spaceless.exchanges[0].reply.text = "t0t0"
    ended.exchanges[0].reply.finish = "stop"
    del ended.exchanges[0].reply.positions[5:]
    assert "make other text" in differs(spaceless, transcript())[0]
    assert "end elsewhere" in differs(transcript(), ended)[0]


@pytest.mark.parametrize(
    ("text", "is_degenerate"),
    [
        ("!!!!!!!!!!!!!!!!", True),
        (" Paris the the the the the the the the", True),
        ("\n\n \n", True),
        ("\ufffd\x02a\ufffd", True),
        (" sorted(values)\n        return ordered[len(ordered) // 2]", False),
        ("1, 2, 3, 4, 5, 6, 7, 8", False),
        ("海水是咸的", False),
        ("Yellow", False),
    ],
)
def test_degenerate_text(text, is_degenerate):
    assert bool(answers.degenerate([Exchange("chat", "p", Reply(200, text=text))])) == is_degenerate


def race(ratios):
    """The slowdown in time between tokens, once the rounds have stopped."""
    for count in range(1, speed.MOST_ROUNDS + 1):
        ours = [Round(1, 1, ratio, 1) for ratio in ratios[:count]]
        if speed.is_decided(found := speed.slowdowns(ours, [Round(1, 1, 1, 1)] * count, 0.25)):
            break
    return found[1]


@pytest.mark.parametrize(
    ("ratios", "rounds", "fails"),
    [
        ([1.0] * 16, 3, False),
        ([1.2] * 16, 3, False),
        ([1.3] * 16, 6, True),
        ([5.0] + [1.0] * 15, 5, False),
        ([0.9] + [2.0] * 15, 8, True),
        ([1.5, 1.2] * 8, 16, True),
        ([3.0, 0.5] * 8, 16, False),
    ],
)
def test_a_slowdown_fails_only_when_it_is_clear_of_the_noise(ratios, rounds, fails):
    found = race(ratios)
    assert (len(found.ratios), found.fails, found.measurement.within_limits) == (rounds, fails, not fails)


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1, 0, 2), (2, 995, 1000)])
def test_the_vote_stands_rounds_that_stray_by_a_quarter(slowdown, least, most):
    noise = random.Random(0)
    runs = ([slowdown * noise.lognormvariate(0, 0.25) for _ in range(16)] for _ in range(1000))
    assert least <= sum(race(ratios).fails for ratios in runs) <= most


@pytest.mark.parametrize("against", [None, Against(channel="stable", digest="sha256:0")])
def test_a_slowdown_is_named_as_speed_and_is_not_conclusive(against):
    ours, theirs = (Observed(transcript(), 1.0, [Round(1, 1, time, 1)] * 6) for time in (2, 1))
    stage = ServingStage(name="serving", port=1, accepts=("degenerate",))
    finding = judge_beside(stage, ours, theirs, "stable", against, alternated=True)
    assert finding.summary.startswith(
        "speed: beside stable in 6 alternating rounds, each further token takes 2.00"
    )
    assert (finding.result, finding.conclusive, missed_speed(finding.measurements)) == ("failed", False, True)
    assert finding.against is None or finding.against.differs


def prompts_in(workspace, name, data, **keys):
    variant = SimpleNamespace(
        repository=Repository(workspace.write({name: data}).root), described_in="image.yaml"
    )
    return own_prompts(variant, ServingStage(name="serving", port=1, prompts=name, **keys))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_prompts_as_people_save_it(workspace, encoding):
    chat = [{"role": "user", "content": "Grüß"}]
    entries = ["Grüß", {"prompt": "a", "id": 7}, {"messages": chat}]
    lines = "".join(f"{json.dumps(entry, ensure_ascii=False)}\r\n\r\n" for entry in entries)
    assert prompts_in(workspace, "p.jsonl", lines.encode(encoding)) == ["Grüß", chat, "a", chat]
    assert prompts_in(workspace, "p.json", json.dumps(entries).encode(encoding)) == ["Grüß", chat, "a", chat]
    assert prompts_in(workspace, "p.txt", "Grüß\r\n".encode(encoding), endpoints=("chat",)) == [chat]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ('"a"\n{"prompt": 1}', "p.jsonl:2: not a prompt"),
        ('{"question": "a"}', "neither `prompt` nor `messages`"),
        ('{"messages": [{}]}', "which `endpoints`"),
        ("\n", "has no prompt"),
    ],
)
def test_a_bad_file_of_prompts(workspace, data, said):
    with pytest.raises(BadInput, match=said):
        prompts_in(workspace, "p.jsonl", data, endpoints=("completions",))


class Impatient(threading.Event):
    """Is set by the first wait for it."""

    def wait(self, timeout=None):
        self.set()
        return True


def test_no_stage_runs_beside_a_serving_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_HOME", str(tmp_path))
    files, serving = FilesStage(name="files"), ServingStage(name="serving", port=1)
    with turns.turn(files, Impatient()), turns.turn(files, Impatient()):
        pass
    for first, second in [(files, serving), (serving, files), (serving, serving)]:
        with turns.turn(first, Impatient()), pytest.raises(Unavailable), turns.turn(second, Impatient()):
            pass
    with turns.beside_stages(), turns.turn(files, Impatient()):
        pass
    with turns.beside_stages(), pytest.raises(Unavailable), turns.turn(serving, Impatient()):
        pass
