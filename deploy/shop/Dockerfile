ARG PYTHON_IMAGE=python:3-slim

FROM ${PYTHON_IMAGE}
RUN pip install --no-cache-dir 'redis>=5,<9' 'standardwebhooks>=1,<2'
COPY shop.py /
USER 65532:65532
CMD ["python3", "-u", "/shop.py"]
