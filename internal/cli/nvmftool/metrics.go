package nvmftool

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
)

// ListenForMetrics opens the TCP port of ServeMetrics. Without a host it is on loopback.
func ListenForMetrics(address string) (net.Listener, error) {
	host, port, err := hostaddr.Split(address)
	if err != nil {
		return nil, fmt.Errorf("can't serve metrics on %q: write HOST:PORT, such as 127.0.0.1:9420", address)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w", err)
	}
	return listener, nil
}

// ServeMetrics answers /metrics until the listener is closed.
func ServeMetrics(listener net.Listener, device *rdma.Device, target *nvmf.Target) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(out, device, target) }))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	const timeout = 10 * time.Second
	server := http.Server{Handler: routes, ReadTimeout: timeout, WriteTimeout: timeout}
	_ = server.Serve(listener)
}

func collect(out chan<- prometheus.Metric, device *rdma.Device, target *nvmf.Target) {
	emit := func(kind prometheus.ValueType, name, help string, value uint64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("softverbs_"+name, help, nil, labels), kind, float64(value))
	}
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	for name, value := range device.Counters() {
		emit(counter, name+"_total", "The device's count of "+name+".", value, nil)
	}
	for _, s := range target.Stats() {
		emit(gauge, "nvmf_controllers", "Hosts' connections to the subsystem.", uint64(s.Controllers), prometheus.Labels{"subsystem": s.NQN})
		for _, n := range s.Namespaces {
			labels := prometheus.Labels{"subsystem": s.NQN, "namespace": strconv.Itoa(int(n.ID))}
			emit(gauge, "nvmf_size_bytes", "The namespace's size, without metadata.", uint64(n.Size()), labels)
			emit(counter, "nvmf_reads_total", "Read commands that succeeded.", n.Reads, labels)
			emit(counter, "nvmf_writes_total", "Write commands that succeeded.", n.Writes, labels)
			emit(counter, "nvmf_read_bytes_total", "Data read, without metadata.", n.BytesRead, labels)
			emit(counter, "nvmf_written_bytes_total", "Data written, without metadata.", n.BytesWritten, labels)
			emit(counter, "nvmf_media_errors_total", "Commands that failed on storage or on a check.", n.MediaErrors, labels)
		}
	}
}
