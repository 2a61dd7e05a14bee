# An image for the head and the workers. From the repository's top folder:
#   docker build -f cluster/Dockerfile -t karenina .
# Ray's own image has what KubeRay and the cluster launcher expect of a node. Keep its tag within pyproject.toml's range.
FROM rayproject/ray:2.61.0-py311

# Only these, so that no .env or results end up in the image.
COPY --chown=ray pyproject.toml README.md /tmp/source/
COPY --chown=ray karenina /tmp/source/karenina
RUN pip install --no-cache-dir '/tmp/source[cluster,s3]' && rm -r /tmp/source

ENV RAY_USAGE_STATS_ENABLED=0
RUN karenina --version
