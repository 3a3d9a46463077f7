"""TensorBoard's own reader opens a run's events."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_tensorboard_shows_each_step_once_after_a_resume_from_an_earlier_one(braid):
    (braid.folder / "text.txt").write_text("one two three " * 100)
    model = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "encoder_seq_length": 8}
    config = {
        "trainer": {"max_steps": 150, "val_check_interval": 50},
        "exp_manager": {"checkpoint_callback_params": {"save_top_k": -1}},
        "model": model | {"data": {"data_prefix": "text.txt", "splits_string": "9,1"}},
    }
    final, _ = braid.train("run", config)
    for lost in (final, final.parent / "checkpoints/step-00000150"):
        shutil.rmtree(lost)
    _, metrics = braid.train("run", config, "model.optim.lr=0.01")

    events = EventAccumulator(str(final.parent / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == {field for line in metrics for field in line} - {"step"}
    for tag in events.Tags()["scalars"]:
        lines = [line for line in metrics if tag in line]
        assert [event.step for event in events.Scalars(tag)] == [line["step"] for line in lines]
        assert [event.value for event in events.Scalars(tag)] == pytest.approx([line[tag] for line in lines])
