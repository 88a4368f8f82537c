# Run a script among stand-ins for Windows' own cmdlets, which record their calls.
param($Script)

$global:machine = Get-Content machine.json -Raw | ConvertFrom-Json
$null = New-PSDrive HKLM FileSystem (New-Item registry -ItemType Directory -Force).FullName

function Add-Call { ConvertTo-Json -Compress @($args | ForEach-Object { "$_" }) | Add-Content calls }
function Read-Secret($Secret) { [Net.NetworkCredential]::new('', $Secret).Password }

function Set-ItemProperty($Path, $Name, $Value) { Add-Call set $Name $Value }
function Enable-NetFirewallRule($Group) { Add-Call firewall }
function Restart-Service($Name) { Add-Call restart $Name }
function Set-Service($Name, $StartupType, $Status) { Add-Call service $Name $StartupType $Status }
function Start-Sleep {}

function Get-CimInstance($ClassName) {
    [pscustomobject]@{ DeviceID = "PCI\VEN_$($machine.vendor)&DEV_1EB8"; Name = 'GRID T4-4Q' }
}

function Start-Process($FilePath, $ArgumentList, [switch]$Wait, [switch]$PassThru) {
    Add-Call run (Get-Content $FilePath) @ArgumentList
    @{ ExitCode = $machine.installer_code }
}

function nvidia-smi {
    $global:LASTEXITCODE = $machine.smi_code
    'GPU 00000000:00:05.0', "        License Status    : $($machine.licence)"
}

function Get-LocalUser($Name) { if ($machine.has_user) { $Name } }
function Enable-LocalUser($Name) { Add-Call enable $Name }

function New-LocalUser($Name, [securestring]$Password, [switch]$PasswordNeverExpires) {
    Add-Call new-user $Name (Read-Secret $Password)
}

function Set-LocalUser($Name, [securestring]$Password, [bool]$PasswordNeverExpires) {
    Add-Call set-user $Name (Read-Secret $Password)
}

function Add-LocalGroupMember {
    [CmdletBinding()]
    param($SID, $Member)
    if ($machine.has_user) { Write-Error 'a member already' -ErrorId MemberExists }
    Add-Call join $SID $Member
}

$global:LASTEXITCODE = 0
& $Script
# Linux would cut the code to a byte.
Add-Call exit $LASTEXITCODE
