# An image in which every command has an RDMA device. It needs no capability or privilege.
FROM docker.io/library/golang:1.26-bookworm AS build
COPY . /source
RUN make -C /source install PREFIX=/opt/softverbs

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ibverbs-utils rdmacm-utils perftest && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/softverbs /opt/softverbs
ENV PATH=/opt/softverbs/bin:$PATH
ENTRYPOINT ["softverbs", "run", "--"]
CMD ["ibv_devinfo"]
