"""The job under Hugging Face's Trainer."""

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from tb_lr_plugin.huggingface import LRCurveCallback
from tests.guest.jobs import torch_parts
from tests.guest.user import EPOCHS, LOG_DIR, probe


class Model(torch_parts.Network):
    def forward(self, labels):
        return {"loss": super().forward(labels), "logits": labels}


class Hooks(TrainerCallback):
    def __init__(self, user):
        self.user = user

    def on_pre_optimizer_step(self, *_, **__):
        self.user.before_step()

    def on_step_end(self, *_, **__):
        self.user.after_step()

    def on_save(self, *_, model, optimizer, **__):
        self.user.after_save(model=model, optimizer=optimizer.optimizer)


def train(user):
    # The Trainer moves its loss to its own device, so here every tensor's read is counted.
    torch_parts.watch_tensors(user)
    probe(torch.Tensor, "item tolist __float__", user.waited)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    arguments = TrainingArguments(
        user.saves,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=1,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=None if user.habits.saving == "every epoch" else 1,
        bf16=user.habits.mixed_precision,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )

    class Scored(Trainer):
        def evaluate(self, *_, **__):
            metrics = {"eval_loss": user.score()}
            self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
            return metrics

    trainer = Scored(
        model,
        arguments,
        train_dataset=[{"labels": example} for example in torch_parts.examples()],
        eval_dataset=[],
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, user.schedule)),
        callbacks=[Hooks(user), *([LRCurveCallback(LOG_DIR)] if user.recorded else [])],
    )
    trainer.remove_callback(PrinterCallback)
    try:
        trainer.train()
    finally:
        torch_parts.note_weights(user, model)
