binding: torch
sources: [ops.cpp]
