"""Causes as enums, so that no code has to read a message to learn what happened."""

from __future__ import annotations

from relaywatch.results._enum import OpenEnum


class StepKind(OpenEnum):
    """What a step is. But for passes and primitives, its kind is its name too."""

    PASS = "pass"
    INPUT = "input"  # the module as it arrived, against the reference
    SCHEDULE = "schedule"  # a `Schedule` primitive, or Relay's choice of loop nests
    COMPARE = "compare"  # from the first module of `compare` to the second
    CODEGEN = "codegen"
    UNKNOWN = "unknown"


class FindingKind(OpenEnum):
    """The way in which a step is wrong."""

    # The status is `drift`.
    WRONG_VALUES = "wrong values"
    WRONG_SHAPE = "wrong shape"  # or a wrong number of results
    NOT_FINITE = "not finite"  # a NaN or an infinity appeared or disappeared
    OUT_OF_BOUNDS = "out of bounds"
    UNINITIALISED = "uninitialised memory"
    RACE = "race"
    LEAKED_STATE = "leaked state"  # the first call is right, and spoils the second
    # The status is `crash`, and the compile did not finish.
    RAISED = "raised"
    DIED = "died"
    BUILD_FAILED = "build failed"  # in code generation
    # The status is `crash`, and the compile went on.
    ILL_FORMED = "ill-formed"
    RAISED_WHEN_RUN = "raised when run"
    DIED_WHEN_RUN = "died when run"
    DEVICE_FAULT = "device fault"
    HUNG = "hung"
    BUILD_HUNG = "build hung"
    UNKNOWN = "unknown"


# Each build gives such a value anew. As an index, a divisor or an extent, it can make any run fail.
GIVE_UNDEFINED_VALUES = (FindingKind.UNINITIALISED, FindingKind.RACE)


class SkipCode(OpenEnum):
    """Why a step is `skipped`, or a run is `inconclusive`."""

    # The snapshot could not be run.
    UNSUPPORTED = "unsupported"
    NOT_BUILT = "not built"
    TIMED_OUT = "timed out"
    NEEDS_GPU = "needs GPU"
    CANNOT_RUN_HERE = "cannot run here"  # it is built for another machine
    DISCONNECTED = "disconnected"
    INTERIM_MODULE = "interim module"
    TOO_LARGE = "too large"  # for the memory that there is
    TOO_SLOW = "too slow"  # estimated before it is run
    NOT_CONFIRMED = "not confirmed"  # it crashes here, and is right when stock TVM builds it
    # There is nothing to compare it with.
    BASELINE_FAILED = "baseline failed"  # the original, or the kernel before the step, did not run
    UNDEFINED_ORIGINAL = "undefined original"  # its results depend on a read out of bounds
    NO_INPUTS = "no inputs"
    SIGNATURE_CHANGED = "signature changed"
    ALREADY_BROKEN = "already broken"
    KNOWN_FAULT = "known fault"
    # It did not need to be run.
    BISECTED = "bisected"
    NEVER_CALLED = "never called"
    NOT_CHANGED = "not changed"  # a function that no pass changed
    NOT_CHOSEN = "not chosen"  # a function other than `entry`
    REMOVED = "removed"  # a function that a pass removes, and none had changed
    # These concern a whole module or run.
    NO_PASS_RAN = "no pass ran"
    NO_FUNCTION = "no function"
    NO_DEVICE = "no device"
    NOT_RECORDED = "not recorded"
    NOT_LOADED = "not loaded"
    NOTHING_TO_COMPARE = "nothing to compare"
    COMPILE_FAILED = "compile failed"
    INTERRUPTED = "interrupted"
    BAD_USAGE = "bad usage"
    INTERNAL_ERROR = "internal error"
    UNKNOWN = "unknown"


class WarningCode(OpenEnum):
    """What a warning is about."""

    # The original tests less than it seems to.
    UNINITIALISED_ORIGINAL = "uninitialised original"
    UNREPEATABLE_ORIGINAL = "unrepeatable original"
    UNDEFINED_ARITHMETIC = "undefined arithmetic"
    ALL_NAN = "all NaN"
    UNRESPONSIVE_OUTPUTS = "unresponsive outputs"
    OPAQUE_RESULTS = "opaque results"
    UNCALLED_KERNELS = "uncalled kernels"
    UNJUDGED_INPUTS = "unjudged inputs"
    SCHEDULES_NOT_CHECKED = "schedules not checked"
    BATCH_OF_ONE = "batch of one"
    # An argument had less effect than was asked for.
    INPUTS_NOT_USED = "inputs not used"
    CALLS_NOT_REPLAYED = "calls not replayed"
    REFERENCE_NOT_USED = "reference not used"
    PASS_NOT_DISABLED = "pass not disabled"
    INTENDED_NOT_USED = "intended not used"
    RAN_ON_CPU = "ran on CPU"
    COMPILE_UNFINISHED = "compile unfinished"
    # Tuning logs.
    TUNING_LOG_UNUSED = "tuning log unused"
    TUNING_LOG_MISAPPLIED = "tuning log misapplied"
    TUNING_LOG_PARTLY_READ = "tuning log partly read"
    # A pass keeps the results, but existing callers of the function break.
    PARAMETERS_REORDERED = "parameters reordered"
    PARAMETERS_RENAMED = "parameters renamed"
    RESULT_TYPE_CHANGED = "result type changed"
    # The verdict is not affected.
    WRONG_LOWERING = "wrong lowering"  # of an operator that no watched pass lowers
    CACHE_NOT_USED = "cache not used"
    LOW_MEMORY = "low memory"
    FOLDER_NOT_WRITTEN = "folder not written"
    SCRIPT_FAILED = "script failed"
    INTERNAL_ERROR = "internal error"
    UNKNOWN = "unknown"
