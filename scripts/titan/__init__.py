"""torchtitan 0.4.0's own Trainer on gloo ranks of a CPU, for the integration test and the benchmark."""
