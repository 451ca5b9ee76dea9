"""Trains a tiny BERT with Hugging Face's Trainer, which evaluates more often than it saves."""

import argparse

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from tb_lr_plugin import load
from tb_lr_plugin.huggingface import LRCurveCallback

WORDS, LENGTH = 16, 6


def sentences(count):
    """The label says whether high word numbers prevail. One label in ten is wrong."""
    tokens = torch.randint(1, WORDS, (count, LENGTH))
    labels = (tokens.float().mean(1) > WORDS / 2) ^ (torch.rand(count) < 0.1)
    return [{"input_ids": x, "labels": int(y)} for x, y in zip(tokens, labels, strict=True)]


def main(log_dir):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=WORDS,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    arguments = TrainingArguments(
        output_dir=log_dir,
        max_steps=120,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=256,
        learning_rate=5e-3,
        lr_scheduler_type="cosine",
        warmup_steps=12,
        eval_strategy="steps",
        eval_steps=8,
        logging_steps=8,
        save_steps=40,
        save_total_limit=1,
        report_to=[],
    )
    Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=sentences(128),
        eval_dataset=sentences(256),
        callbacks=[LRCurveCallback(log_dir)],
    ).train()
    print(f"\n{load(log_dir).best().checkpoint.snippet()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="runs/huggingface", help="the run's folder")
    main(parser.parse_args().log_dir)
