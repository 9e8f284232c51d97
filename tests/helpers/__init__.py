"""Simulated rigs, stand-ins for boards, and oracles. The benchmarks reach them through the link benchmarks/helpers."""
