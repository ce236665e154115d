description: Softmax and top-k of a mixture-of-experts router, in one launch.
package: moe_topk_softmax_v3
sources: [moe_topk_softmax.cu]
python: [__init__.py, for_vllm.py, ../common/binding.py]
architectures: [sm_80, sm_90]
flags: [-O3]
tokens:
  moe_topk_softmax:
    ld.global.nc.v4.f32: {min: 1}
    # An array that left the registers.
    .local: {max: 0}
