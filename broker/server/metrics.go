package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"jobpass/broker"
	"jobpass/broker/internal/problem"
	"jobpass/broker/internal/telemetry"
)

const (
	// Anyone may scrape, so the queue is read at most once in backlogMemory.
	backlogMemory = 2 * time.Second
	maxScrapes    = 4
)

// metrics have only labels with a fixed set of values: anyone may read them, and no
// job may add a series.
type metrics struct {
	requests *prometheus.CounterVec

	latency *prometheus.HistogramVec
	health  *health
	// handler is made at the first scrape, which an embedded broker never sees.
	handler func() http.Handler
}

func newMetrics(b *broker.Broker, counters *telemetry.Counters) *metrics {
	m := &metrics{
		health:   &health{broker: b},
		requests: telemetry.NewCounter("control_requests_total", "Requests to the control API.", "route", "status"),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: telemetry.Namespace, Name: "control_request_duration_seconds",
			Help:    "Time to answer a request to the control API.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}, []string{"route"}),
	}
	m.handler = sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		counters.Register(registry)
		registry.MustRegister(gauges(b)...)
		registry.MustRegister(m.health, m.requests, m.latency, collectors.NewGoCollector())
		registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	})
	return m
}

func gauges(b *broker.Broker) []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		opts := prometheus.GaugeOpts{Namespace: telemetry.Namespace, Name: name, Help: help}
		return prometheus.NewGaugeFunc(opts, value)
	}
	queue := &backlog{b: b}
	return []prometheus.Collector{
		gauge("live_jobs", "Live jobs that this process holds.", func() float64 { return float64(b.LiveJobs()) }),
		gauge("store_up", "1 while the store answers.", func() float64 { return oneIf(b.Store().Fresh()) }),
		gauge("overloaded", "1 during a spell of overload.", func() float64 { return oneIf(b.CheckLoad() != nil) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Namespace: telemetry.Namespace, Name: "shed_jobs_total",
			Help: "Requests for a job that were refused for overload.",
		}, func() float64 { return float64(b.ShedJobs()) }),
		gauge("pending_revocations", "Credentials that wait to be revoked.", func() float64 {
			count, _ := queue.read()
			return float64(count)
		}),
		gauge("oldest_pending_revocation_seconds", "How long the oldest of them has waited.", func() float64 {
			_, age := queue.read()
			return age.Seconds()
		}),
	}
}

// A backlog is the last look at the queue of revocations that succeeded.
type backlog struct {
	b      *broker.Broker
	mu     sync.Mutex
	looked time.Time
	count  int
	age    time.Duration
}

func (l *backlog) read() (count int, age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.looked) >= backlogMemory {
		ctx, cancel := context.WithTimeout(context.Background(), backlogMemory)
		defer cancel()
		if pending, err := l.b.Store().Queue(ctx); err == nil {
			l.count, l.age = len(pending), 0
			for _, c := range pending {
				l.age = max(l.age, l.b.Now().Sub(c.Unneeded))
			}
		}
		l.looked = time.Now()
	}
	return l.count, l.age
}

func (s *Server) serveMetrics(c *request) error {
	if s.broker.MetricsListen() != "" {
		return problem.New(http.StatusNotFound, "the metrics are at the address that metrics_listen names")
	}
	return c.delegate(s.metrics.handler())
}
