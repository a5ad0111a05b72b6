# Takes back the GPU reservation of compose.yaml, which Docker refuses on a machine that has none.
services:
  cli:
    deploy: !reset null
  jupyter:
    deploy: !reset null
