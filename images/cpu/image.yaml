description: CPU torch, transformers and vLLM on Debian; builds and verifies on any machine
base: {recipe: cpu}
requirements: images/cpu/requirements.txt
context: [images/cpu/make_model.py]
env:
  # That user has no entry in /etc/passwd, which is where torch would look for its name and its home.
  USER: server
  HOME: /tmp
  HF_HUB_OFFLINE: "1"
entrypoint: [transformers, serve, /model, --host=0.0.0.0, --device=cpu]
overlays: [gdn-stability, prefill-trace]
kernels: [moe_topk_softmax, gdn_decode]

stages:
  - {name: files, check: files}
  - name: imports
    check: imports
    modules:
      - transformers.models.qwen3_5.modeling_qwen3_5
      - transformers.models.qwen3_5_moe.modeling_qwen3_5_moe
      - transformers.models.qwen3_next.modeling_qwen3_next
      - vllm.distributed.parallel_state
      - moe_topk_softmax_v3
      - gdn_decode
  - name: libraries
    check: libraries
    packages: [torch, numpy, tokenizers, moe_topk_softmax_v3, gdn_decode]
    versions: {torch: 2.13.0+cpu, transformers: 5.20.2, vllm: 0.33.0}
  - {name: ptx, check: ptx, architectures: [sm_80, sm_86, sm_89, sm_90, sm_100], oldest_driver: "580"}
  - {name: gdn, script: scripts/check_gdn.py}
  - {name: model, script: scripts/check_model.py, same_as_base: true}
  - name: serving
    check: serving
    port: 8000
    against: stable
    # At this size, more threads only wait for each other.
    env: {OMP_NUM_THREADS: "1"}
    prompts: [Good morning, "1, 2, 3,"]
    long_prompt: 200
    max_tokens: 8
    # The model's weights are random, and so is its text.
    accepts: [degenerate]
  - {name: trace, script: scripts/check_trace.py, with_overlay: prefill-trace}
