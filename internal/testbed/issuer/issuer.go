// Package issuer is an OpenID Connect issuer for tests, with the token endpoint that
// GitHub Actions gives its jobs.
package issuer

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Audience is the audience of a token whose claims name none.
const Audience = "https://jobpass.example.com"

// Claims are a token's claims. A nil value leaves a default claim out.
type Claims map[string]any

// ActionsClaims returns the claims of a scheduled GitHub Actions job in owner/name,
// whose owner has the id 1234.
func ActionsClaims(owner, name string) Claims {
	repo := owner + "/" + name
	return Claims{
		"sub": "repo:" + repo + ":ref:refs/heads/main", "repository": repo, "repository_id": "5678",
		"repository_owner": owner, "repository_owner_id": "1234", "event_name": "schedule", "ref": "refs/heads/main",
		"workflow_ref": repo + "/.github/workflows/agent.yml@refs/heads/main", "run_id": "42", "run_attempt": "1",
	}
}

// An Issuer serves discovery and its keys on loopback.
type Issuer struct {
	URL string

	t        testing.TB
	mu       sync.Mutex
	keys     []key // The last one signs.
	fetches  int
	down     bool
	jobs     map[string]Claims // By request token.
	rotation int
	signIns  signIns
}

type key struct {
	id      string
	private *rsa.PrivateKey
}

// New starts an issuer, which stops when the test ends. No two have the same key.
func New(t testing.TB) *Issuer {
	t.Helper()
	i := &Issuer{t: t, jobs: map[string]Claims{}}
	i.Rotate()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		i.reply(w, Claims{
			"issuer": i.URL, "jwks_uri": i.URL + "/keys", "id_token_signing_alg_values_supported": []string{"RS256"},
			"authorization_endpoint": i.URL + "/authorize", "device_authorization_endpoint": i.URL + "/device",
			"token_endpoint": i.URL + "/token", "revocation_endpoint": i.URL + "/revoke",
		})
	})
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		i.mu.Lock()
		i.fetches++
		i.mu.Unlock()
		i.reply(w, json.RawMessage(i.KeySet()))
	})
	mux.HandleFunc("GET /actions", i.serveActions)
	i.handleSignIns(mux)
	server := httptest.NewUnstartedServer(mux)
	i.URL = "http://" + server.Listener.Addr().String()
	server.Config.SetKeepAlivesEnabled(false) // An idle connection would look like a leak to a test that counts them.
	server.Start()
	t.Cleanup(server.Close)
	return i
}

func (i *Issuer) isDown() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.down
}

func (i *Issuer) reply(w http.ResponseWriter, v any) {
	if i.isDown() {
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // The client may have gone.
}

// Token returns a signed token. Unless the claims say otherwise, it is for Audience,
// lasts five minutes and has an id of its own.
func (i *Issuer) Token(claims Claims) string {
	now := time.Now()
	all := jwt.MapClaims{
		"iss": i.URL, "aud": Audience, "sub": "test", "jti": rand.Text(),
		"iat": now.Unix(), "nbf": now.Add(-10 * time.Minute).Unix(), "exp": now.Add(5 * time.Minute).Unix(),
	}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, v any) bool { return v == nil })
	i.mu.Lock()
	k := i.keys[len(i.keys)-1]
	i.mu.Unlock()
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, all)
	token.Header["kid"] = k.id
	signed, err := token.SignedString(k.private)
	if err != nil {
		i.t.Error(err)
	}
	return signed
}

// Rotate signs with a new key from now on, and still publishes the old ones.
func (i *Issuer) Rotate() {
	i.t.Helper()
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		i.t.Fatal(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.rotation++
	// Every issuer uses the same ids, so one's token is a forgery of another's.
	i.keys = append(i.keys, key{"key-" + strconv.Itoa(i.rotation), private})
}

// Retire stops publishing every key but the newest.
func (i *Issuer) Retire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// SetDown makes every request fail with 503.
func (i *Issuer) SetDown(down bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.down = down
}

// KeyFetches returns how often the key set has been asked for.
func (i *Issuer) KeyFetches() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fetches
}

// KeySet returns the published keys, as a jwks_file holds them.
func (i *Issuer) KeySet() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	encode := base64.RawURLEncoding.EncodeToString
	var keys []map[string]string
	for _, k := range i.keys {
		keys = append(keys, map[string]string{
			"kty": "RSA", "use": "sig", "alg": "RS256", "kid": k.id,
			"n": encode(k.private.N.Bytes()), "e": encode(big.NewInt(int64(k.private.E)).Bytes()),
		})
	}
	text, _ := json.Marshal(map[string]any{"keys": keys}) // Strings always marshal.
	return string(text)
}

// ActionsEnv returns the two variables with which an Actions job gets tokens with these claims.
func (i *Issuer) ActionsEnv(claims Claims) []string {
	secret := rand.Text()
	i.mu.Lock()
	defer i.mu.Unlock()
	i.jobs["Bearer "+secret] = claims
	return []string{
		"ACTIONS_ID_TOKEN_REQUEST_URL=" + i.URL + "/actions?api-version=2.0",
		"ACTIONS_ID_TOKEN_REQUEST_TOKEN=" + secret,
	}
}

func (i *Issuer) serveActions(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	job, ok := i.jobs[r.Header.Get("Authorization")]
	i.mu.Unlock()
	if !ok {
		http.Error(w, "unknown request token", http.StatusUnauthorized)
		return
	}
	claims := Claims{}
	maps.Copy(claims, job)
	if claims["aud"] = r.URL.Query().Get("audience"); claims["aud"] == "" {
		claims["aud"] = "https://github.com/acme"
	}
	i.reply(w, Claims{"value": i.Token(claims)})
}
