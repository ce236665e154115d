description: One decoding step of Gated DeltaNet, with the state updated in place.
sources: [gdn_decode.cu, gdn_decode_paged.cu]
python: [__init__.py, paged.py, for_vllm.py, ../common/binding.py]
architectures: [sm_80, sm_90]
flags: [-O3]
tokens:
  gdn_decode:
    ld.global.v4.f32: {min: 1}
    st.global.v4.f32: {min: 1}
    # An array that left the registers.
    .local: {max: 0}
  gdn_decode_paged:
    .local: {max: 0}
