description: >-
  vLLM decodes Qwen's Gated DeltaNet with gdn_decode, and routes experts with moe_topk_softmax.
  A variant that uses this overlay must list both under `kernels`.
proved_by: vllm

# An image may have no vLLM. In one that has these files, each must match.
x-decoder: &decoder {file: vllm/model_executor/layers/mamba/gdn/qwen_gdn_linear_attn.py, may_lack: all}
x-router: &router {file: vllm/model_executor/layers/fused_moe/router/fused_topk_router.py, may_lack: all}

edits:
  - {<<: *decoder, id: import-decode, add_import: import gdn_decode.for_vllm}
  - <<: *decoder
    id: decode
    wrap_calls: fused_recurrent_gated_delta_rule_packed_decode
    with: gdn_decode.for_vllm.in_place_of
    count: 1

  - {<<: *router, id: import-router, add_import: import moe_topk_softmax_v3.for_vllm}
  - <<: *router
    id: router
    inside: vllm_topk_softmax
    wrap_calls: topk_softmax
    with: moe_topk_softmax_v3.for_vllm.in_place_of
    count: 1
