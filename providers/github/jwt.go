package github

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/golang-jwt/jwt/v5"
	gh "github.com/google/go-github/v93/github"

	"jobpass/internal/secret"
	"jobpass/providers"
)

const (
	// GitHub refuses a JWT that expires more than ten minutes ahead of its own clock.
	jwtLife     = 9 * time.Minute
	jwtBackdate = time.Minute
	jwtReuse    = 5 * time.Minute
	// noticedSkew is the least clock difference that is worth a second try.
	noticedSkew = 30 * time.Second
)

// KeySigner signs with the private key that key returns in PEM, as PKCS#1 or PKCS#8.
func KeySigner(key func(context.Context) (secret.Value, error)) providers.Signer {
	return func(ctx context.Context, message []byte) ([]byte, error) {
		pem, err := key(ctx)
		if err != nil {
			return nil, err
		}
		private, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(pem.Reveal()))
		if err != nil {
			return nil, errors.New("the App's key is not an unencrypted RSA private key in PEM; " +
				"use the .pem file from the App's settings, with its line breaks")
		}
		digest := sha256.Sum256(message)
		return rsa.SignPKCS1v15(rand.Reader, private, crypto.SHA256, digest[:])
	}
}

// asApp makes a call with the App's JWT. If GitHub refuses that and its clock is
// far from ours, the call is made once more by GitHub's clock.
func (a *app) asApp(ctx context.Context, attempts int, what string, do func(*gh.Client) (*gh.Response, error)) error {
	for first := true; ; first = false {
		token, err := a.appToken(ctx)
		if err != nil {
			return err
		}
		var date string
		cred := providers.Credential{Token: token}
		status, err := a.callUpTo(ctx, attempts, cred, what, func(c *gh.Client) (*gh.Response, error) {
			resp, err := do(c)
			if resp != nil && resp.Response != nil {
				date = resp.Header.Get("Date")
			}
			return resp, err
		})
		moved := a.observe(date, status)
		if status != http.StatusUnauthorized || !moved || !first {
			return err
		}
	}
}

// observe learns GitHub's clock from a reply, and reports whether it is news.
func (a *app) observe(date string, status int) (moved bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if theirs, err := http.ParseTime(date); err == nil && (time.Until(theirs)-a.skew).Abs() > noticedSkew {
		a.skew, moved = time.Until(theirs), true
	}
	if moved || status == http.StatusUnauthorized {
		a.jwtUntil = time.Time{} // the key may have been replaced, too
	}
	return moved
}

func (a *app) appToken(ctx context.Context) (secret.Value, error) {
	// Round(0) keeps to the wall clock, which runs on while a laptop sleeps.
	now := time.Now().Round(0)
	a.mu.Lock()
	token, until, theirs := a.jwt, a.jwtUntil, now.Add(a.skew)
	a.mu.Unlock()
	if now.Before(until) {
		return token, nil
	}
	unsigned := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.RegisteredClaims{
		Issuer:    a.id,
		IssuedAt:  jwt.NewNumericDate(theirs.Add(-jwtBackdate)),
		ExpiresAt: jwt.NewNumericDate(theirs.Add(jwtLife)),
	})
	message, err := unsigned.SigningString()
	if err != nil {
		return secret.Value{}, err
	}
	signature, err := a.sign(ctx, []byte(message))
	if err != nil {
		return secret.Value{}, fmt.Errorf("signing as the App %s: %w", a.id, err)
	}
	token = secret.New(message + "." + unsigned.EncodeSegment(signature))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.jwt, a.jwtUntil = token, now.Add(jwtReuse)
	return token, nil
}
