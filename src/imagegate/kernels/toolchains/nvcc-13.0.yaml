description: NVIDIA's compiler on the host, from its wheels where another or none is installed.
family: nvcc
compiler: nvcc
version: V13.0.88
flags:
  - -std=c++17
  - --threads=0
  - -Xfatbin=--ident={module}
  # The names of static functions and anonymous namespaces hold a random number, and a hash of the source's
  # absolute path. These three fix both.
  - --frandom-seed={source}
  - -Xcicc=--orig_src_path_name,{source}
  - -Xcudafe=--orig_src_path_name={source}
# What manylinux_2_28 allows, so the library loads in Ubuntu 20.04 and later, whatever the host is.
newest_symbols: {GLIBC: "2.28", GLIBCXX: 3.4.24, CXXABI: 1.3.11, GCC: 7.0.0}
# nvidia-cuda-nvcc alone would pull a newer NVVM, whose PTX differs and does not assemble. Hashes: x86-64, ARM.
wheels:
  - name: nvidia-cuda-nvcc
    version: 13.0.88
    sha256:
      - 56fe502eb77625a12f25172caa3cdddb4e4c8ba2c8c17dba44b164761b380f03
      - c7ff28f86a24effdc6c034fa15230c549a273e4771b10a7fec14996f8cf3307f
  - name: nvidia-nvvm
    version: 13.0.88
    sha256:
      - c5f41ffeb6466944a026dfa5317d7d85355c119bbec279205d22f1869d1054e0
      - c4376a291d72d22a315d9d2f69bdae8f8cd83a627f75bad395cee49a0fe65dc1
  - name: nvidia-cuda-crt
    version: 13.0.88
    sha256:
      - 2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4
      - ee2ea2a97073e02ee62bb27841f437332be2c248e3eac013df07997ada39c003
  - name: nvidia-cuda-runtime
    version: 13.0.96
    sha256:
      - 7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548
      - ef9bcbe90493a2b9d810e43d249adb3d02e98dd30200d86607d8d02687c43f55
  - name: nvidia-cuda-cccl
    version: 13.0.85
    sha256:
      - e0da7ad981f3a8aff08241b5bfc1af868742a63e2762f53a5171c492ef242649
      - 6f0203e29fed809ee2b7fe9b1344df66ecab990c37d6a2e0e189b26d6c97ed7c
