"""An unchanged Gradio app, whose count is kept in its process."""

import os

import gradio as gr


def add(count):
    return count + 1, f"count {count + 1} on worker-{os.environ['SNAKELINE_WORKER_INDEX']}"


with gr.Blocks() as demo:
    state, shown = gr.State(0), gr.Markdown()
    gr.Button("Add").click(add, state, [state, shown])

demo.launch()
