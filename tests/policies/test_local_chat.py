"""A tiny model with a real tokenizer, whose template begins as Llama's and Gemma's do."""

import pytest

from smoothrl.policies.language.answers import NoAnswer
from smoothrl.policies.language.chat import LocalChat

WORDS = ["<s>", "</s>", "<unk>", "hello", "<think>", "</think>", "no", "idea", ","]


def model_with(ending):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )
    tokenizer.chat_template = "{{ bos_token }} {{ messages[0].content }} " + ending
    tokenizer.save_pretrained("model")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, bos_token_id=0, eos_token_id=1, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    return LocalChat("model", 60, "model", "cpu")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", "<s> hello"),
        (
            "{% if enable_thinking is false %}<think> </think>{% endif %}",
            "<s> hello <think> </think>",
        ),
        ("<think>{{ '\\n' }}", "<s> hello <think> </think>"),
    ],
)
def test_the_model_gets_its_first_token_once_and_answers_without_reasoning(ending, expected):
    chat, seen = model_with(ending), []
    chat._model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.extend(ids[0]))
    chat.weigh("hello", [], ["no", "idea"])
    assert " ".join(WORDS[i] for i in seen[0]) == expected + " <unk>" * 3  # "The answer is"


def test_half_a_clause_is_no_answer():
    chat = model_with("")

    def ask(reply):
        import torch

        tokens = torch.tensor([[0, 3, *map(WORDS.index, reply.split())]])
        chat._model.generate = lambda **_: tokens
        return chat.ask("hello", [])

    assert [ask("no </s>"), ask("no , no idea")] == ["no", "no ,"]
    with pytest.raises(NoAnswer):
        ask("no")
