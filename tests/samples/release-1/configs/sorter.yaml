environment:
  name: sorter:Sorter
  sim: true
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct   # or an endpoint: http://127.0.0.1:8000/v1
  inference_backend: transformers             # and then leave this out
  kwargs:
    actions: [food, tool, clothing]           # in the robot's order
    shown: [parcel]                           # it cannot read the barcode, and the head no text
    question: What kind of thing is this?
train:
  algorithm: ppo
  total_timesteps: 5000
  gamma: 0.5                                  # one parcel has nothing to do with the next
