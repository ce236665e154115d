binding: torch
sources: [ops.cpp, ops.cu]
python: [__init__.py]
architectures: [sm_80]
