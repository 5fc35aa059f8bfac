from dtensor_fixes.patching.record import Fix, Releases, Replace, Wrap

SPLIT_GRAPH = "vllm.compilation.backends:split_graph"

FIX = Fix(
    id="vllm-split-graph",
    library="vllm",
    symptom="Piecewise compilation gives wrong values, or fails, when a shape or an indexed tensor spans a cut",
    errors=("out of considered ranges",),
    silent=True,
    cause=(
        "split_graph moves every getitem to its operand's producer, so tensor indexing runs before a splitting op has "
        "filled the tensor. A whole shape either crosses the cut as a torch.Size or is spliced into its user's "
        "positional arguments, read from the tensor's last layout. A derived size can come first among a piece's "
        "SymInts, where it is taken for the token count."
    ),
    change=(
        "Split with a pass that answers each size read at the point where it is made, moves tensor indexing only where "
        "that keeps its values and passes the base symbol first. Compiled pieces are cached by their index, so the "
        "cache key and the folder under an explicit cache_dir now name the splitter."
    ),
    affected=Releases("0.13"),
    reports=("vllm-project/vllm#31043", "vllm-project/vllm#32747"),
    # One fix, so that no process ever has the new pieces under the old key.
    patches=(
        Replace(SPLIT_GRAPH, by="split_with_one_op_per_piece", releases=Releases("0.13", "0.14")),
        Replace(SPLIT_GRAPH, by="split_into_plain_modules", releases=Releases("0.15", "0.18")),
        Replace(SPLIT_GRAPH, by="split_into_lazy_modules", releases=Releases("0.19", "0.19")),
        Replace(SPLIT_GRAPH, by="split_with_tuple_returns", releases=Releases("0.20")),
        Wrap("vllm.envs:compile_factors", by="with_splitter_factor"),
        Wrap("vllm.compilation.backends:CompilerManager.initialize_cache", by="in_splitter_folder"),
    ),
    # What consumes the pieces, and what turns the factors into the key of an ahead-of-time artifact.
    witnesses=(
        "vllm.compilation.backends:PiecewiseCompileInterpreter.call_module",
        "vllm.compilation.piecewise_backend:PiecewiseBackend.__call__",
        "vllm.compilation.codegen:generate_execution_code_with_name",
        "vllm.compilation.partition_rules:should_split",
        "vllm.compilation.caching:aot_compile_hash_factors",
        "vllm.compilation.caching:compute_env_and_config_hashes",
    ),
)
