package testbed

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A Balancer is a real load balancer on loopback, which ends TLS.
type Balancer struct {
	// A client of URL trusts CAFile, as through SSL_CERT_FILE.
	URL, CAFile string

	dir, addr string
}

// nginxFrame is what a distribution's nginx.conf puts around a site. It runs one process, which dies with the test.
const nginxFrame = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
	access_log off; client_body_temp_path body; proxy_temp_path proxy;
	fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	include site.conf;
}`

// Nginx runs deploy/proxy/nginx.conf in front of two replicas, which are given by their URLs.
func Nginx(t testing.TB, one, two string) *Balancer {
	t.Helper()
	return NginxWith(t, example(t, "nginx.conf"), one, two)
}

// NginxWith is Nginx for another site, which has the addresses and paths of the example.
func NginxWith(t testing.TB, site, one, two string) *Balancer {
	t.Helper()
	b := newBalancer(t)
	WriteFiles(t, b.dir, Files{"nginx.conf": nginxFrame, "site.conf": b.localize(site, one, two)})
	return b.start(t, Tool(t, "nginx"), "-e", "stderr", "-p", b.dir, "-c", b.dir+"/nginx.conf")
}

// HAProxy runs deploy/proxy/haproxy.cfg in front of two replicas.
func HAProxy(t testing.TB, one, two string) *Balancer {
	t.Helper()
	b := newBalancer(t)
	// The example's number of connections needs more open files than a test may have.
	settings := strings.Replace(example(t, "haproxy.cfg"), "maxconn 40000", "maxconn 200", 1)
	WriteFiles(t, b.dir, Files{"haproxy.cfg": b.localize(settings, one, two)})
	return b.start(t, Tool(t, "haproxy"), "-db", "-f", b.dir+"/haproxy.cfg")
}

func example(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), "deploy", "proxy", name))
	must(t, err)
	return string(text)
}

// Certificate makes a self-signed certificate for 127.0.0.1. The file tls.pem beside the two holds both.
func Certificate(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	dir := TempDir(t)
	certify := exec.Command("sh", "-ec", `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
		-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt
		cat tls.crt tls.key >tls.pem`)
	certify.Dir, certify.Env = dir, Env(dir)
	Output(t, certify)
	return dir + "/tls.crt", dir + "/tls.key"
}

func newBalancer(t testing.TB) *Balancer {
	t.Helper()
	cert, _ := Certificate(t)
	addr := FreeAddr(t)
	return &Balancer{URL: "https://" + addr, CAFile: cert, dir: filepath.Dir(cert), addr: addr}
}

// localize puts the test's addresses and paths in the place of an example's.
func (b *Balancer) localize(text, one, two string) string {
	return strings.NewReplacer(
		"replica-1.invalid:8470", strings.TrimPrefix(one, "http://"),
		"replica-2.invalid:8470", strings.TrimPrefix(two, "http://"),
		"listen 443", "listen "+b.addr, "bind :443", "bind "+b.addr, "/etc/jobpass", b.dir,
	).Replace(text)
}

func (b *Balancer) start(t testing.TB, program string, args ...string) *Balancer {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.dir, Env(b.dir)
	Start(t, cmd).Await(t, "a listener", func() bool {
		conn, err := net.Dial("tcp", b.addr)
		return err == nil && conn.Close() == nil
	})
	return b
}
