"""What each writer's tags, steps and file names mean. One more writer is one more row."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fitness:
    """A weighted sum of validation scores, by which a YOLO version picks its best checkpoint."""

    #: The weight of the tags in which each pattern is found.
    weights: tuple[tuple[str, float], ...]
    #: False for the rule of older versions.
    current: bool = True


@dataclass(frozen=True)
class Convention:
    """The way in which one writer names its tags and files, and counts steps and epochs.

    The patterns are regular expressions, searched for in a tag. None leaves it to inference.
    """

    name: str
    #: Identifies the writer, in lines of "<subfolder>/<tag>", of a plain tag or of a table's sign.
    marker: str
    #: The tags that count epochs, and those that count steps.
    by_epoch: str | None = None
    by_step: str | None = None
    #: The number of the first epoch in the log, and in a file's name.
    first_epoch: int | None = None
    first_file_epoch: int | None = None
    #: The files for which `first_file_epoch` holds.
    own_files: str = ""
    #: Added to a logged step, and to the one in a file's name, it gives the completed updates.
    step_shift: int | None = None
    file_step_shift: int | None = None
    #: Validation tags that do not say so, and the main one of them.
    validation: str | None = None
    main: str | None = None
    #: Tags that the writer logs once more after training, about other weights or at a late step.
    repeated_for_best: str | None = None
    final_is_late: bool = False
    ignored: str | None = None
    #: False where it never logs zeros in place of a validation that it skipped.
    placeholders: bool = True
    #: Tags whose step starts anew in each training, even in one that resumes.
    per_process: str | None = None
    #: The subfolder that has one point an epoch, where no tag counts them.
    epoch_folder: str | None = None
    #: How many folders above the run its checkpoints may lie.
    reach: int = 2
    #: Snippet formats by a pattern in the name, where the name alone would suggest another.
    formats: Mapping[str, str] = field(default_factory=dict)
    #: The file that holds the weights at the end of the log.
    last_file: str | None = None
    #: How it picks the file that it calls best: in words, and for "best.pt" as rules.
    best_by: str | None = None
    fitness: Sequence[Fitness] = ()
    #: A sentence for the notes of each of its runs.
    note: str | None = None

    @property
    def how_best_is_chosen(self) -> str:
        """A clause that tells the user by what the writer chose "it", the file called best."""
        return f"{self.name} chose it by {self.best_by}"


def _both(first: str, second: str) -> str:
    """Returns a pattern that matches a text in which both of these patterns are found."""
    return rf"\A(?=(?s:.*){first})(?=(?s:.*){second})"


_FITNESS = "fitness, a blend of the validation scores"
_MAIN_YOLO = r"mAP50-95|mAP_0.5:0.95|top1|mIoU|delta1"
_MAP_50 = r"(?i)^metrics/mAP(50|_0\.5)(\(.\))?$"
_MAP = r"(?i)^metrics/mAP(50-95|_0\.5:0\.95)(\(.\))?$"
_BLEND = (_MAP_50, 0.1), (_MAP, 0.9)
_TOP_1_AND_5 = ("(?i)^metrics/accuracy_top1$", 0.5), ("(?i)^metrics/accuracy_top5$", 0.5)

CONVENTIONS = (
    Convention(
        "Keras",
        r"^(train|validation)/(epoch_|evaluation_.*_vs_iterations$)|^epoch_val_",
        by_epoch="^epoch_",
        first_epoch=0,
        first_file_epoch=1,
        placeholders=False,
        per_process="^batch_",
        reach=3,
        formats={r"\.index$": "keras-weights"},
    ),
    Convention(
        "Keras's CSVLogger",
        "^CSVLogger$",
        first_epoch=0,
        first_file_epoch=1,
        # Its columns are in no way special, so a loop in another framework may have them too.
        own_files=r"\.(keras|h5|hdf5|index)$",
        formats={r"\.index$": "keras-weights", r"^(?!epoch=).*\.ckpt$": "torch"},
    ),
    Convention(
        "Ultralytics",
        # YOLOv5's classifier has the same scores, and "lr/0".
        r"^lr/pg0$|^metrics/mAP50(-95)?\([BMP]\)$|\A(?!(?s:.*)^lr/0$)(?s:.*)^metrics/accuracy_top5$",
        by_epoch="",
        first_epoch=1,
        first_file_epoch=0,
        validation="^metrics/",
        main=_MAIN_YOLO,
        repeated_for_best="^metrics/",
        reach=0,
        formats={r"\.pt$": "ultralytics"},
        last_file="last.pt",
        best_by=_FITNESS,
        fitness=(
            Fitness(((_MAP, 1),)),
            Fitness(_BLEND, current=False),
            Fitness(_TOP_1_AND_5),
            Fitness((("(?i)^metrics/mIoU$", 1),)),
            Fitness((("(?i)^metrics/delta1$", 1),)),
        ),
    ),
    Convention(
        "YOLOv5",
        r"^x/lr0$|^metrics/mAP_0\.5:0\.95",
        by_epoch="",
        first_epoch=0,
        first_file_epoch=0,
        validation="^metrics/",
        main=_MAIN_YOLO,
        repeated_for_best="^(metrics|val)/",
        reach=0,
        formats={r"\.pt$": "yolov5"},
        last_file="last.pt",
        best_by=_FITNESS,
        fitness=(Fitness(_BLEND),),
    ),
    Convention(
        "Hugging Face",
        # LLaMA-Factory trains with it, and counts "current_steps".
        r"^(trainer_state\.json|current_steps|eval_runtime)$|"
        + _both("^train/epoch$", "^(eval/|train/train_)runtime$"),
        by_step="",
        first_epoch=1,
        step_shift=0,
        file_step_shift=0,
    ),
    Convention(
        "stable-baselines3",
        r"^time/fps$|^rollout/ep_|^eval/mean_(reward|ep_length)$",
        by_step="",
        step_shift=0,
        file_step_shift=0,
        formats={r"\.zip$": "stable-baselines3"},
        best_by="the mean reward",
        note="Its steps are the environment's timesteps.",
    ),
    Convention(
        "RLlib",
        r"^ray/tune/.*(timesteps_total|env_steps_sampled)|^timesteps_total$",
        by_step="",
        step_shift=0,
        note="Its steps are the environment's timesteps.",
    ),
    Convention(
        "Ray Tune",
        "^(ray/tune/)?(iterations|time)_since_restore$",
        by_step="",
        step_shift=0,
        ignored=r"^(ray/tune/)?(done|pid|timestamp|warmup_time|time_\w+_s|\w+_since_restore)$",
    ),
    Convention(
        "timm",
        _both("^train_loss$", "^eval_top1$"),
        first_epoch=0,
        first_file_epoch=0,
        main="^eval_top1$",
        reach=0,
        last_file="last.pth.tar",
        best_by="its --eval-metric",
    ),
    Convention(
        # DeiT and many other code bases took its log.txt over.
        "DETR",
        _both("^train_lr$", "^n_parameters$"),
        first_epoch=0,
        first_file_epoch=0,
        main="/AP$|acc1$",
        ignored="^n_parameters$",
    ),
    Convention(
        "detectron2",
        "^eta_seconds$|^(fast_rcnn|roi_head|rpn)/|^(bbox|segm)/AP$",
        by_step="",
        step_shift=1,
        file_step_shift=1,
        validation="(^|/)(bbox|segm|keypoints|sem_seg|panoptic_seg)/",
        main="/(AP|mIoU|PQ)$",
        final_is_late=True,
        reach=0,
        formats={r"\.pth$": "detectron2"},
        last_file="model_final.pth",
    ),
    Convention(
        "mmengine",
        "^vis_data$|^coco/bbox_mAP$|" + _both("^data_time$", "^(base_lr|iter)$"),
        by_step="(^|[_/])lr$|^epoch$",
        first_epoch=1,
        first_file_epoch=1,
        step_shift=0,
        file_step_shift=0,
        validation=r"^(?!.*(train|loss|acc_|_seg|lr$)).*/|^((?-i:m[A-Z])\w+|mIoU|[am]Acc|PSNR|SSIM)$",
        main="(mAP|/AP|top1|mIoU)$",
        # Logged by step in training and by epoch in validation, under one tag.
        ignored="^(data_time|time)$",
        formats={r"\.pth$": "mmengine"},
    ),
    Convention(
        "fairseq",
        r"^train_inner/|^(train|valid)/(wpb|bsz)$|^valid/best_loss$",
        by_step="",
        step_shift=0,
        first_epoch=1,
        first_file_epoch=1,
        file_step_shift=0,
        epoch_folder="train",
        formats={r"\.pt$": "fairseq"},
    ),
    Convention(
        "Lightning",
        "^lr-((?-i:[A-Z])|adam|sgd|rmsprop)|^hp_metric$|^lightning_logs$",
        by_step="^epoch$",
        first_epoch=0,
        first_file_epoch=0,
        step_shift=1,
        # One point a validation batch, on a counter of its own.
        ignored=r"^(val|test).*_step(/|$)",
    ),
    Convention(
        "TensorFlow",
        r"(^|/)(global_step/sec|steps_per_sec(ond)?|Loss/total_loss)$",
        by_step="",
        step_shift=0,
        file_step_shift=0,
        formats={r"model\.ckpt-\d+\.index$": "estimator"},
    ),
)

HAND_WRITTEN = Convention("a hand-written loop", "", formats={r"^(?!epoch=).*\.ckpt$": "torch"})


def recognize(signs: Collection[str], any_case: bool = False) -> Convention:
    """Returns the naming convention of the framework that wrote a log, judged by its tags.

    `signs` are the tags and other hints, such as a file's name. `any_case` is for a table, whose
    header people retype. With no match, the result is that of a hand-written loop.
    """
    text, flags = "\n".join(signs), re.M | (re.I if any_case else 0)
    return next((c for c in CONVENTIONS if re.search(c.marker, text, flags)), HAND_WRITTEN)


def matches(pattern: str | None, text: str) -> bool:
    """Returns whether a convention's pattern is found in a tag or a file's name, in any case."""
    return pattern is not None and re.search(pattern, text, re.I) is not None
