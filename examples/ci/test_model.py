"""Stands for your tests. The client reads OPENAI_BASE_URL and OPENAI_API_KEY."""

from openai import OpenAI


def test_the_model_answers():
    client = OpenAI()
    model = client.models.list().data[0].id
    question = {"role": "user", "content": "What is the capital of France?"}
    answer = client.chat.completions.create(model=model, messages=[question], max_tokens=16)
    assert answer.usage.completion_tokens > 0
