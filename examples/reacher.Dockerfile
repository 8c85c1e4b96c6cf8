ARG BASE
FROM $BASE
RUN pip install mujoco imageio
