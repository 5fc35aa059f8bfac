"""torchtitan 0.4.0's own Trainer on a CPU (dp 2 x tp 2, over gloo), for the integration test and the benchmark."""
