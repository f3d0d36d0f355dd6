"""A batch's worker and settings, from the command line's flags."""

from functools import partial

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.stored_settings import with_defaults
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.cli import assembly, columns
from blackbox_mcts.cli.flags import BatchFlags
from blackbox_mcts.cli.settings import digest_of, files_in, inline_rules_in, storable
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.generation import Options

# Besides the options of `generate`, the columns of constraints and the provider's identity, these change a row's text.
_SETTINGS = """column template label_column chat system top_k dtype reads label classifier zero_shot zero_shot_model
zero_shot_template topic topic_model min_words max_words regex keywords ban forbid choices per_sentence grounded
grounded_model judge_question judge_url judge_model reranker reranker_model on_fail private private_kinds sql"""


def build_worker(flags: BatchFlags, defaults: Record) -> Worker:
    steering = Steering(flags)
    return Worker(
        provider=steering.provider,
        prompt_of=partial(columns.prompt_of, flags=flags),
        scorer_of=partial(columns.scorer_of, flags=flags, steering=steering),
        options=options_in(flags, defaults),
    )


def options_in(flags: BatchFlags, defaults: Record) -> Options:
    """`defaults` are those of the stored run."""
    return with_defaults(assembly.build_options(flags) | Options(method=assembly.build_method(flags)), defaults)


def settings_in(flags: BatchFlags) -> Record:
    """A file counts by what it holds."""
    settings = {name: getattr(flags, name) for name in (*_SETTINGS.split(), *columns.OF_CONSTRAINTS)}
    settings |= {name: list(map(digest_of, paths)) for name, paths in files_in(flags).items()}
    settings["inline_rules"] = inline_rules_in(flags)
    settings["scorer_name"] = [spec.rpartition(":")[2] for spec in flags.scorer]
    return storable(settings)
