description: >-
  Caps A_log wherever upstream vLLM exponentiates it, and keeps the sums of its Gated DeltaNet prefill exact.
proved_by: gdn-triton

# The bounds of gdn-stability, which gives the reasons.
settings:
  a_log_max: 80.0
  g_min: -30.0

# An image may have no vLLM. In one that has these files, each must match.
edits:
  # Compiled kernels cannot be edited, so every layer's parameter is capped once it is loaded. That covers
  # NVIDIA's kernel for speculative decoding, other vendors' kernels, and Kimi's variant of the rule.
  - id: cap-at-load
    file: vllm/model_executor/model_loader/utils.py
    may_lack: all
    inside: process_weights_after_loading
    insert_before: quant_method = getattr(module, "quant_method", None)
    code: |
      if isinstance(getattr(module, "A_log", None), torch.Tensor):
          module.A_log.data.clamp_(max=${a_log_max})
    count: 1

  # Mamba's layers keep only the exponential, which they take while loading.
  - id: cap-of-mamba
    file:
      - vllm/model_executor/layers/mamba/mamba_mixer.py
      - vllm/model_executor/layers/mamba/mamba_mixer2.py
      - vllm/model_executor/models/plamo2.py
    may_lack: all
    match: -torch.exp($WEIGHT.float())
    rewrite: -torch.exp($WEIGHT.float().clamp(max=${a_log_max}))

  # The Triton kernels get a cap of their own, which also holds for weights that are replaced while serving.
  - id: cap-of-local
    file: vllm/third_party/flash_linear_attention/ops/fused_recurrent.py
    may_lack: all
    match: tl.exp(A_log_val)
    rewrite: tl.exp(tl.minimum(A_log_val, ${a_log_max}))

  - id: cap-of-pointer
    file: vllm/third_party/flash_linear_attention/ops/fused_sigmoid_gating.py
    may_lack: all
    match: tl.exp(tl.load(p_A_log).to(tl.float32))
    rewrite: tl.exp(tl.minimum(tl.load(p_A_log).to(tl.float32), ${a_log_max}))

  - id: cap-of-element
    file: vllm/third_party/flash_linear_attention/ops/fused_gdn_decode_post_conv_mtp.py
    may_lack: all
    match: tl.exp(tl.load(A_log + $HEAD).to(tl.float32))
    rewrite: tl.exp(tl.minimum(tl.load(A_log + $HEAD).to(tl.float32), ${a_log_max}))

  # These gates go on into a cumulative sum, so they get the floor as well.
  - id: bounds-of-prefill
    file: vllm/third_party/flash_linear_attention/ops/fused_gdn_prefill_post_conv.py
    may_lack: all
    match: -tl.exp(A_log_val) * sp
    rewrite: tl.maximum(-tl.exp(tl.minimum(A_log_val, ${a_log_max})) * sp, ${g_min}, tl.PropagateNan.ALL)

  - id: bounds-of-olmo
    file: vllm/model_executor/layers/mamba/gdn/olmo_gdn_linear_attn.py
    may_lack: all
    match: -tl.exp(blk_A_log.to(tl.float32)) * softplus_x
    rewrite: >-
      tl.maximum(-tl.exp(tl.minimum(blk_A_log.to(tl.float32), ${a_log_max})) * softplus_x, ${g_min}, tl.PropagateNan.ALL)
