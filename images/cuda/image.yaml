description: vLLM's own image with the stability patches and kernels, for NVIDIA GPUs
# Ships unpinned. `invoke pin --variant=cuda` pins this image, and `--base=REF` any other with CUDA torch.
base: vllm/vllm-openai:v0.33.0
overlays: [gdn-stability, gdn-stability-triton, fused-kernels, fused-kernels-vllm]
kernels: [moe_topk_softmax, gdn_decode]
context: [images/cuda/tiny_moe.py]

x-gpu-script: &gpu-script
  helpers: [scripts/gpu_stage.py]
  needs: gpu

# A base with no vLLM has none of these stages.
x-vllm: &vllm
  with_overlay: fused-kernels-vllm
  needs: gpu
  timeout: 1200
  # Little memory, so that two servers share a card. FlashInfer's prefill would first compile for minutes.
  args:
    - /opt/tiny-moe
    - --gpu-memory-utilization=0.1
    - --kv-cache-memory-bytes=256M
    - --max-num-seqs=16
    - --gdn-prefill-backend=triton
  # A stage has no network.
  env: {VLLM_HOST_IP: 127.0.0.1, GLOO_SOCKET_IFNAME: lo, HF_HUB_OFFLINE: "1", VLLM_NO_USAGE_STATS: "1"}

stages:
  # Where it sees no GPU, vLLM puts an empty placeholder in the place of Triton.
  - {name: files, check: files, optional_imports: [vllm.triton_utils]}
  - name: imports
    check: imports
    modules:
      - transformers.models.qwen3_5.modeling_qwen3_5
      - transformers.models.qwen3_5_moe.modeling_qwen3_5_moe
      - moe_topk_softmax_v3
      - gdn_decode
  - {name: ptx, check: ptx, architectures: [sm_80, sm_86, sm_89, sm_90, sm_100], oldest_driver: "580"}
  - {name: gdn, script: scripts/check_gdn.py}
  # A base with no vLLM gives that overlay nothing to edit, and so has no such stage.
  - name: gdn-triton
    script: scripts/check_gdn_triton.py
    helpers: [scripts/check_gdn.py]
    with_overlay: gdn-stability-triton
    # On a CPU it would need Triton's interpreter, which fails in Triton 3.6 with NumPy 2.5.
    args: [--device=cuda]
    needs: gpu
  - {name: model, script: scripts/check_model.py, same_as_base: true}

  - {<<: *gpu-script, name: gpu, script: scripts/check_gpu.py}
  - {<<: *gpu-script, name: moe, script: scripts/check_moe.py}
  - {<<: *gpu-script, name: gdn-decode, script: scripts/check_gdn_decode.py}
  - {<<: *gpu-script, name: fused, script: scripts/check_fused.py}
  - {name: gdn-gpu, script: scripts/check_gdn.py, args: [--device=cuda], needs: gpu}
  - {name: model-gpu, script: scripts/check_model.py, args: [--device=cuda], needs: gpu, same_as_base: true}
  - {<<: *vllm, name: vllm, script: scripts/check_vllm.py, helpers: [scripts/gpu_stage.py, scripts/vllm_witness.py]}
  - {<<: *vllm, name: serving, check: serving, port: 8000, against: base, max_tokens: 64, accepts: [degenerate]}
