description: Iluvatar CoreX 3.2.3 with a site's kit, for the BI-V100
base: harbor.4pd.io/modelhubxc/enginex-iluvatar/bi100-3.2.3-x86-ubuntu20.04-py3.10-poc-llm-infer:v1.2.3
stand_in: {recipe: bi100-stand-in}

# The vendor's image lacks the model file and the prebuilt modules. docs/qwen/bi100.md shows the folder to name.
# kit: kits/bi100
kit_required: true

env:
  PATH: {prepend: [/usr/local/corex/bin]}
  LD_LIBRARY_PATH: {prepend: [/usr/local/corex/lib, /usr/local/corex/lib64]}
  PYTHONPATH:
    prepend: [/usr/local/corex/lib/python3/dist-packages, /usr/local/corex/lib64/python3/dist-packages]
  VLLM_ENGINE_ITERATION_TIMEOUT_S: 3600
  ENABLE_CUSTOM_IPC: 1

device:
  runtime: iluvatar
  visible_variable: IX_VISIBLE_DEVICES
  cdi: iluvatar.com/gpu
  resource: iluvatar.ai/gpu
  files: ["/dev/iluvatar{index}", /dev/itrctl]

overlays: [gdn-stability-vendor, gdn-clamps]
kernels: [moe_topk_softmax, gdn_decode]
toolchain: corex

# The modules that have a flag. The stages take all the others from the kit's SHA256SUMS.
x-kit-modules: &kit-modules
  - {name: vllm.corex_attn_head_rms_norm, flag: BI100_ATTN_COREX_HEAD_RMS_NORM}
  - {name: vllm.corex_gdn_beta_decay, flag: BI100_GDN_COREX_BETA_DECAY}
  - {name: vllm.corex_gdn_causal_conv, flag: BI100_GDN_COREX_CAUSAL_CONV}
  - {name: vllm.corex_gdn_gated_norm, flag: BI100_GDN_COREX_GATED_NORM}
  - {name: vllm.corex_gdn_packed_decode, flag: BI100_GDN_COREX_PACKED_DECODE, default: off}
  - {name: vllm.corex_gdn_qk_map, flag: BI100_GDN_COREX_QK_MAP}
  - {name: vllm.corex_moe_direct_routed, flag: BI100_MOE_COREX_DIRECT_ROUTED, default: off}
  - {name: vllm.corex_moe_exact_reduce, flag: BI100_MOE_COREX_EXACT_REDUCE}
  - &topk-softmax
    name: vllm.corex_moe_topk_softmax
    flag: BI100_MOE_COREX_TOPK_SOFTMAX
    functions: [moe_topk_softmax]
    # Of 256 experts with rising logits, the last eight win.
    smoke: moe_topk_softmax(torch.arange(256.0, device=device)[None] / 64, 8, True)[1] >= 248
  - {name: vllm.corex_moe_weight_gather, flag: BI100_MOE_COREX_WEIGHT_GATHER}

x-base-libraries: &base-libraries
  - /usr/local/corex/lib64/libcublas.so
  - /usr/local/corex/lib64/libcudart.so
  - /usr/local/corex/lib64/libcudnn.so
  - /usr/local/corex/lib64/libixattn.so
  - {path: /usr/local/corex/lib64/libcorex_gdn.so, optional: true}

x-native-code: &native-code
  modules_from: vllm/SHA256SUMS
  modules: *kit-modules
  libraries: *base-libraries

stages:
  - {name: files, check: files}
  - name: imports
    check: imports
    modules: [vllm.model_executor.models.qwen3_5, vllm.bi100_env, moe_topk_softmax_v3, gdn_decode]
  - name: libraries
    check: libraries
    <<: *native-code
    packages: [ixformer, moe_topk_softmax_v3, gdn_decode]
    manifests: [{path: vllm/SHA256SUMS, covers: "corex_*"}]
    driver: [libcuda.so*]
    versions: {torch: 2.1.0+corex.3.2.3, vllm: 0.6.3+corex.3.2.3, ixformer: ==0.4.0}
    stand_in_versions: {torch: 2.13.0+cpu}
  - {<<: *native-code, name: modules, check: modules, smoke: false}
  - {name: flags, check: flags, modules: *kit-modules, parser: "vllm.bi100_env:env_bool"}
  - name: ixformer
    check: package
    package: ixformer
    submodules: [functions]
    optional_submodules: [inference, infer]
    functions: [functions.silu_and_mul, functions.rms_norm]
    groups: {MoE: [moe, topk], attention: [attn, attention], vLLM: [vllm]}
    symbols: [topk_softmax, moe_compute_token, group_gemm, moe_expand, reduce_sum]
  - {name: ptx, check: ptx}
  - {name: gdn, script: scripts/check_gdn.py, args: [--module=vllm.model_executor.models.qwen3_5]}

  # The stand-in's operators run on a CPU, so the two checks that follow need no card there.
  - {name: smoke, check: modules, modules: [*topk-softmax], stand_in_only: true}
  - {name: vendor-ops, script: scripts/check_vendor_ops.py, args: [--device=cpu], stand_in_only: true}

  - {name: gpu, script: scripts/check_gpu.py, helpers: [scripts/gpu_stage.py], needs: gpu}
  - {<<: *native-code, name: modules-gpu, check: modules, needs: gpu}
  - {name: vendor-ops-gpu, script: scripts/check_vendor_ops.py, needs: gpu}
  - name: gdn-gpu
    script: scripts/check_gdn.py
    args: [--module=vllm.model_executor.models.qwen3_5, --device=cuda]
    needs: gpu
  - {name: moe, script: scripts/check_moe.py, helpers: [scripts/gpu_stage.py], needs: gpu}
  - {name: gdn-decode, script: scripts/check_gdn_decode.py, helpers: [scripts/gpu_stage.py], needs: gpu}
