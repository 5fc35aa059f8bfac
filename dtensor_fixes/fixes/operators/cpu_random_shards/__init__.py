from dtensor_fixes.patching.anchors import START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH, Stage, Step

_DRAWS = aten(
    "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial native_dropout normal_ rand_like "
    "randint_like randn_like random_ rrelu_with_noise rrelu_with_noise_ uniform_ "
    # These reach DTensor whole in inference mode.
    "alpha_dropout alpha_dropout_ dropout dropout_ rrelu rrelu_"
)
_TAKEN_OUT = assignment_to("maybe_user_generator")

FIX = Fix(
    id="cpu-random-shards",
    symptom="On a CPU, ranks that are seeded alike draw the same shard, so normal_ repeats rows and dropout masks",
    silent=True,
    cause=(
        "Only an accelerator's generator is offset for each shard. On a CPU every rank draws from the start of its "
        "own, and a generator that is passed to the op is dropped."
    ),
    change=(
        "A rank that has the seed of the first rank on a sharding mesh dimension draws its shard from a stream of its "
        "own, and ends in the state of that first rank. Other ranks draw as before. A generator is passed on."
    ),
    workaround="The CPU's generator cannot skip ahead, so those ranks make the first rank's draw too.",
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REMEMBER, "entering_own_stream", _DRAWS),
        Step(Stage.WRITE_BACK, "leaving_own_stream", _DRAWS),
        Edit(f"{DISPATCHER}.dispatch", "pass_generator_on", PYTHON_DISPATCH, after=_TAKEN_OUT),
        Edit(
            f"{DISPATCHER}._dispatch_get_local_results_slow_path",
            "pass_generator_on",
            NATIVE_DISPATCH,
            after=_TAKEN_OUT,
        ),
        Edit("torch.random:manual_seed", "count_seeding", before=START),
    ),
)
