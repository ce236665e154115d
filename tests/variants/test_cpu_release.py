"""The shipped cpu variant, with the real torch, transformers and vLLM, from its pins to `stable`."""

import re


def test_cpu_is_released_and_without_its_stability_overlay_it_is_refused(shipped):
    shipped.run("pin", "--variant=cpu", "--check")
    before = shipped.contents()
    released = shipped.run("release", "--variant=cpu", "--to=stable", "--json")
    names = {"files", "imports", "libraries", "ptx", "gdn", "model", "serving"}
    assert released.stages == dict.fromkeys(names, "passed")
    assert "fails without gdn-stability" in released.summaries["gdn"]
    assert "the same outputs as the unpatched base" in released.summaries["model"]
    assert "keeps to the API" in released.summaries["serving"]

    again = shipped.run("release", "--variant=cpu", "--to=stable", "--json")
    assert (again.json["digest"], again.ran) == (released.json["digest"], set())
    assert shipped.contents(but=".imagegate") == before

    shipped.edit("images/cpu/image.yaml", "[gdn-stability, ", "[")
    shipped.run("pin", "--variant=cpu")
    verified = shipped.run("verify", "--variant=cpu", "--stage=files", "--stage=gdn", "--json", status=4)
    assert verified.reasons == {("failed", "gdn")}
    shipped.run("push", "--variant=cpu", "--tag=unpatched")
    # The slow stages that say nothing of this overlay are left out of the policy, and so of the test.
    shipped.write({"imagegate.yaml": "channels: {stable: {requires: [files, gdn]}}"})
    refused = shipped.run("promote", "--variant=cpu", "--tag=unpatched", "--to=stable", "--json", status=4)
    assert refused.reasons == {("failed", "gdn")}
    assert re.search(r"= (nan|[0-9.e-]+) \(at most 0\.0001\)", refused.json["error"])
