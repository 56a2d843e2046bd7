package cluster

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

// serverName is in every member's certificate, whatever its address.
const serverName = "member.stipend.internal"

// Derive makes a key for one purpose from the cluster's secret.
func Derive(secret, purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, []byte(secret), nil, purpose, ed25519.SeedSize) // it fails only on a length far above this
	return key
}

// trust is mutual TLS among those who know the secret. All of them derive the same certificate, and accept no other.
func trust(secret string) (*tls.Config, error) {
	key := ed25519.NewKeyFromSeed(Derive(secret, "tls"))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{serverName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key) // Ed25519 signs alike each time
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: serverName, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
