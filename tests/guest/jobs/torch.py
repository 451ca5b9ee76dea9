"""The job as a plain torch loop."""

import contextlib

import torch
import torch._dynamo  # The first optimizer would import it, in every fork.

from tb_lr_plugin import Recorder
from tests.guest.jobs import torch_parts
from tests.guest.user import EPOCHS, LOG_DIR


def train(user):
    torch_parts.watch_tensors(user)
    model, mixed = torch_parts.Network(), user.habits.mixed_precision
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=mixed)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, user.schedule)
    scaler = torch.amp.GradScaler("cpu", enabled=mixed)
    batches = torch_parts.loader(user)
    with contextlib.ExitStack() as stack:
        stack.callback(torch_parts.note_weights, user, model)
        recorder = stack.enter_context(Recorder(LOG_DIR)) if user.recorded else None
        stack.enter_context(user.logging_from_a_thread(recorder))
        if recorder:
            recorder.watch(optimizer, scheduler)
        for epoch in range(1, EPOCHS + 1):
            for batch in batches:
                user.before_step()
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.float16, enabled=mixed):
                    loss = model(batch)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                scheduler.step()
                user.after_step()
                if recorder:
                    recorder.log_metrics({"loss": loss.as_subclass(torch_parts.OnDevice)})

            print("score", user.score())
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            path = user.save(lambda path, state=state: torch.save(state, path), ".pt")
            user.after_save(model=model, optimizer=optimizer, scheduler=scheduler)
            if recorder:
                recorder.log_metrics({"val_loss": user.score()}, epoch=epoch)
                recorder.log_checkpoint(path)
                if user.habits.links:
                    recorder.save_if_best(user.save_with_a_link)
