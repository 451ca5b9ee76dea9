"""The words that `names` knows. To teach it a metric, add its word to a table here."""


def _set(words: str) -> frozenset[str]:
    """Returns the set of the words in a space-separated string."""
    return frozenset(words.split())


# Two words in a row count as one where that one is listed: "exact_match", "cross_entropy", "f_1".

REGRESSION = _set("mae mse rmse mape smape msle rmsle")
#: Measures without an upper bound, which a model can be trained on.
DISTANCES = REGRESSION | _set(
    "perplexity crossentropy xent bce nll hinge huber logcosh poisson divergence kld bpb bpc bpd"
)
#: Measures of what went wrong that no model is trained on.
FAULTS = _set("wer cer eer fid lpips ece brier epe mpjpe crps")
#: These can also be what a score is about, as in "error_detection_f1".
ERRORS = _set("error cost")
LOWER_IS_BETTER = DISTANCES | FAULTS | ERRORS | {"loss"}

CLASS_SCORES = _set(
    "accuracy auc auroc auprc aucpr rocauc f1 fbeta fscore precision recall sensitivity "
    "specificity mcc exactmatch"
)
#: Scores that also lend their name to a loss, as in "loss/dice".
TRAINABLE_SCORES = _set("reward iou jaccard dice ssim correlation similarity")
HIGHER_IS_BETTER = (
    CLASS_SCORES
    | TRAINABLE_SCORES
    | _set(
        "map ap miou pck bleu sacrebleu chrf meteor cider bertscore rouge rougel rougelsum psnr "
        "pesq stoi r2 kappa ndcg mrr hits hitrate pearson spearman successrate winrate"
    )
)
#: The scores by which a field usually ranks its models.
HEADLINE_SCORES = _set("accuracy auc auroc f1 map ap iou miou dice reward bleu psnr exactmatch")

SYNONYMS = {
    "acc": "accuracy",
    "losses": "loss",
    "ppl": "perplexity",
    "errors": "error",
    "err": "error",
    "em": "exactmatch",
    "prec": "precision",
    "pearsonr": "pearson",
    "spearmanr": "spearman",
    **dict.fromkeys(["rewards", "rew", "return", "returns"], "reward"),
}

VALIDATION = _set("val valid validation dev")
TRAINING = _set("train training")
TEST = _set("test testing")
#: These mean validation unless the name also gives the data, as "eval_train_loss" does.
EVALUATION = _set("eval evaluation")

#: Words that say nothing about a metric.
FILLERS = _set("epoch metrics metric")
#: Words that leave a loss the whole loss.
OVERALL = _set("total overall avg average mean per")
PER_BATCH = _set("batch step iter iteration")
#: A name that ends in one of these is a setting, as "loss_scale" is.
COEFFICIENTS = _set("scale scaler weight coef coeff coefficient")
#: Words of what measures the run and not the model.
BOOKKEEPING = _set(
    "runtime time second seconds sec fps length len samples steps step count size memory flos "
    "wps wpb bsz ups updates tokens duration"
)

RATE = _set("lr lrs lrate learningrate")
NOT_A_RATE = _set(
    "momentum beta betas eps wd factor mult multiplier scale ratio gamma patience norm time"
)
