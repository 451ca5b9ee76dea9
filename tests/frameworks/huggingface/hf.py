"""A user's own Hugging Face code. It does not import us, so that a snippet's process can use it."""

import gc

import torch
import transformers
from transformers import Trainer

from tests.frameworks.torch import loop

# Each Trainer collects garbage, and in a child process too it should not search all the imports.
gc.freeze()

QUIET = {"report_to": [], "disable_tqdm": True, "use_cpu": True}


class Witness(transformers.TrainerCallback):
    def __init__(self):
        self.rates, self.falls, self.losses, self.weights = [], [], {}, {}

    def on_pre_optimizer_step(self, *_, model, optimizer, **__):
        self.rates.append(optimizer.param_groups[0]["lr"])
        self.before = [p.flatten()[0].item() for p in model.parameters()]

    def on_step_end(self, args, state, control, model, **_):
        after = [p.flatten()[0].item() for p in model.parameters()]
        self.falls.append([old - new for old, new in zip(self.before, after, strict=True)])
        self.weights[state.global_step] = loop.weights(model)

    def on_evaluate(self, args, state, control, metrics, **_):
        self.losses[state.global_step] = metrics.get("eval_loss")


def trainer_for(folder, model, train, validation, callbacks=(), optimizer=None, **options):
    options = {"per_device_train_batch_size": 2, **QUIET, **options}
    trainer = Trainer(
        model,
        transformers.TrainingArguments(str(folder), **options),
        train_dataset=train,
        eval_dataset=validation,
        callbacks=[(witness := Witness()), *callbacks],
        optimizers=(optimizer, None),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.witness = witness
    return trainer


class Oracle(torch.nn.Module):
    """Loss = w under SGD. The validation loss is least after `best` updates."""

    def __init__(self, best=6):
        super().__init__()
        self.head = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))
        self.backbone = torch.nn.Parameter(torch.zeros(3, dtype=torch.float64))
        self.register_buffer("batches", torch.zeros(()))
        self.best = best

    def forward(self, labels):
        if not self.training:
            return {"loss": (self.batches - self.best).abs()}
        self.batches += 1
        return {"loss": self.head.sum() + self.backbone.sum()}


def oracle(folder, callbacks=(), model=None, validation=None, **options):
    """Three epochs of four updates."""
    model = model or Oracle()
    groups = [{"params": [model.head], "name": "head"}, {"params": [model.backbone], "lr": 0.1}]
    data = [{"labels": 0}] * 8
    options = {
        "optimizer": torch.optim.SGD(groups, lr=1.0),
        "max_grad_norm": 0,
        "num_train_epochs": 3,
        "warmup_steps": 3,
        "eval_strategy": "epoch",
        "save_strategy": "no",
        **options,
    }
    return trainer_for(folder, model, data, validation or data[:2], callbacks, **options)


class OwnBert(transformers.BertForSequenceClassification):
    pass


class Plain(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.bert = transformers.BertForSequenceClassification(config)

    def forward(self, input_ids, labels):
        return self.bert(input_ids=input_ids, labels=labels)


MODELS = {"stock": transformers.BertForSequenceClassification, "own": OwnBert, "plain": Plain}
_data = torch.Generator().manual_seed(0)
_tokens = torch.randint(1, 8, (40, 4), generator=_data)
_labels = ((_tokens.sum(1) > 16) ^ (torch.rand(40, generator=_data) < 0.2)).long()
EXAMPLES = [{"input_ids": x, "labels": y} for x, y in zip(_tokens, _labels.tolist(), strict=True)]


def bert(kind, seed=0):
    """It has dropout, so an exact resume needs the random state too."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 4}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 1}
    return MODELS[kind](transformers.BertConfig(vocab_size=8, **sizes, **layers))


def adapted(names, seed=0):
    """The stock model with a LoRA adapter of each name. The last is the one in use."""
    import peft

    model, config = bert("stock"), {"r": 2, "target_modules": ["value", "classifier"]}
    torch.manual_seed(seed)
    model = peft.get_peft_model(model, peft.LoraConfig(**config), adapter_name=names[0])
    for name in names[1:]:
        model.add_adapter(name, peft.LoraConfig(**config))
    model.set_adapter(names[-1])
    return model


def bert_trainer(folder, model, callbacks=(), **options):
    """Five epochs of four updates."""
    options = {
        "learning_rate": 0.02,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 24,
        "num_train_epochs": 5,
        "save_strategy": "no",
        **options,
    }
    return trainer_for(folder, model, EXAMPLES[:16], EXAMPLES[16:], callbacks, **options)


def flat(weights):
    return [value for nested in weights for value in torch.tensor(nested).flatten().tolist()]


def eval_loss(model):
    with torch.no_grad():
        return model(input_ids=_tokens[16:], labels=_labels[16:]).loss.item()
