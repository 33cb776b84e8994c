"""The mcRBM and its states, and the models and checkpoints of ``phimap fit-rbm``."""

from phimap.mcrbm.estimator import McRBM
from phimap.mcrbm.model.parameters import McRBMParameters
from phimap.mcrbm.model.preprocessing import Preprocessing
from phimap.mcrbm.monitoring.monitor import Monitor
from phimap.mcrbm.monitoring.normality import Normality
from phimap.mcrbm.sampling.annealing import LogPartition
from phimap.mcrbm.sampling.jumps import Mixture
from phimap.mcrbm.states.hmm import HiddenMarkov
from phimap.mcrbm.states.latent import LatentStates
from phimap.mcrbm.states.markov import MarkovStates
from phimap.mcrbm.training.epochs import State
from phimap.storage.schema import estimator, record
from phimap.workflows.recordings.fitting import Checkpoint
from phimap.workflows.recordings.model import RecordingModel
from phimap.workflows.recordings.scaling import GroupScaling
from phimap.workflows.recordings.signals import Band, Signals
from phimap.workflows.recordings.stages import Hypnogram, StageSummary
from phimap.workflows.recordings.summary import Bouts, StateSummary, Timeline

_OF_STATES = {
    "codes": "codes_",
    "counts": "counts_",
    "n_states": "n_states_",
    "classes": "classes_",
    "table": "table_",
    "state_labels": "state_labels_",
    "mutual_information": "mutual_information_",
    "normalized_mutual_information": "normalized_mutual_information_",
}

SCHEMAS = {
    "McRBM": estimator(
        McRBM,
        parameters="parameters_",
        preprocessing="_preprocessing",
        state="_state",
        seed="_seed",
        log_partition="_log_partition",
        whitened="_whitened",
        schedule="_schedule",
        history="history_",
        n_components="n_components_",
        n_iter="n_iter_",
    ),
    "Monitor": estimator(
        Monitor,
        **{
            name: f"_{name}"
            for name in ("center", "scale", "densities", "middle", "energies", "held")
        },
        **{name: f"{name}_" for name in ("offset", "lags", "n_modes")},
    ),
    "normality": record(Normality, "modes", "rbm", "level", forecast="pd", errors="d"),
    "LatentStates": estimator(LatentStates, **_OF_STATES),
    "MarkovStates": estimator(
        MarkovStates,
        **_OF_STATES,
        start_probabilities="start_probabilities_",
        transition_matrix="transition_matrix_",
        unit_weight="unit_weight_",
        logits="_logits",
        of_labels="_of_labels",
    ),
    "hidden_markov": record(
        HiddenMarkov, "weight", "logits", start="s", transitions="ss", units="su"
    ),
    "group_scaling": record(GroupScaling, "features", "floors", "rescales", "typical"),
    "signals": record(Signals, "seconds", "bands", "volts"),
    "band": record(Band, "name", "low", "high"),
    "hypnogram": record(Hypnogram, "group", "edges", "found", "scored"),
    "stage_summary": record(
        StageSummary,
        *("names", "seconds", "hypnograms", "by_hour", "lengths", "transitions", "profiles"),
        *("confusion", "by_group", "n_bouts"),
    ),
    "McRBMParameters": record(
        McRBMParameters, "C", "P", "W", "b_c", "b_m", "b_v", "precision", "normalize"
    ),
    "preprocessing": record(
        Preprocessing, "logged", "center", "forward", "backward", "slack", "undecided", "bounds"
    ),
    "training_state": record(
        State,
        *("vector", "chains", "step_size", "rejection", "epoch", "n_updates", "mixture"),
        attributes={"memory": "accumulators"},
    ),
    "mixture": record(Mixture, shares="k", means="kd", roots="kdd"),
    "log_partition": record(LogPartition, "estimate", "error", "reverse"),
    "timeline": record(Timeline, "group", "starts", "states", "labels"),
    "bouts": record(Bouts, "lengths", "by_group", "transitions"),
    "state_summary": record(
        StateSummary,
        *("counts", "has_rest", "profiles", "transitions", "n_stays", "n_groups", "group_names"),
        *("by_group", "timed", "timelines", "close_up", "label_names", "by_label"),
        *("information", "agreement", "bouts"),
    ),
    "recording_model": record(
        RecordingModel,
        *("encoder", "rbm", "latent_states"),
        attributes={
            "sources": "_sources",
            "summary": "_summary",
            "examples": "_examples",
            "sequence": "_sequence",
            "scaling": "_scaling",
            "signals": "_signals",
            "stages": "_stages",
            "runs": "_runs",
        },
    ),
    "checkpoint": record(Checkpoint, "rbm", "digest"),
}
